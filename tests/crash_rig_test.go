//go:build linux

package tests

import (
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/wire/eftl"
)

// crashSource is a kind of input, and the way to fill it. The sides a and b are two such inputs.
type crashSource struct {
	name string
	// settings has SIDE for the side, and RIG for the name of the rig.
	settings string
	stream   bool
	// exact says that no row may come twice. The other sources feed only the stateless job.
	exact bool
	feed  func(r *rig, side string, rows []string)
	// consumed reports whether a stream's every message has been taken.
	consumed func(r *rig) bool
}

var crashSources = []crashSource{
	{name: "only_new", exact: true, feed: (*rig).feedFile, settings: `type: file_input, path: "in/SIDE/*.jsonl", settle: 0s, only_new: true`},
	{name: "move_to", exact: true, feed: (*rig).feedFile, settings: `type: file_input, path: "in/SIDE/*.jsonl", settle: 0s, move_to: done/SIDE`},
	{name: "table", exact: true, feed: (*rig).feedTable, settings: `type: postgres_input, connection: db, query: "SELECT * FROM RIG_SIDE", incremental: id`},
	{
		name: "watch", exact: true, stream: true, feed: (*rig).feedFile, consumed: func(r *rig) bool { return r.glob("in/*/*") == nil },
		settings: `type: file_input, path: "in/SIDE/*.jsonl", settle: 0s, move_to: done/SIDE, watch: true, poll: 20ms`,
	},
	{
		name: "jetstream", exact: true, stream: true, feed: (*rig).feedStream, consumed: (*rig).streamsAreRead,
		settings: `type: nats_input, connection: bus, stream: SIDE, durable: reader`,
	},
	{
		name: "work_queue", exact: true, stream: true, feed: (*rig).feedStream, consumed: (*rig).streamsAreRead,
		settings: `type: nats_input, connection: bus, stream: SIDE, durable: reader`,
	},
	{
		name: "eftl", stream: true, settings: `type: eftl_input, connection: feed, durable: reader`, feed: (*rig).feedEFTL,
		consumed: func(r *rig) bool { backlog, _ := r.ftl.Backlog("reader"); return backlog == 0 },
	},
	{name: "jms", stream: true, settings: jmsSettings, feed: (*rig).feedQueue, consumed: (*rig).queueIsRead},
	{name: "openwire", stream: true, settings: jmsSettings, feed: (*rig).feedQueue, consumed: (*rig).queueIsRead},
	{name: "kafka", exact: true, stream: true, settings: kafkaSettings, feed: (*rig).feedTopic, consumed: (*rig).topicsAreRead},
	{name: "s3_watch", exact: true, stream: true, settings: farWatches, feed: (*rig).feedFar, consumed: (*rig).farIsRead},
	{name: "s3_move_to", exact: true, settings: farEnds, feed: (*rig).feedFar},
	{name: "sftp_watch", exact: true, stream: true, settings: farWatches, feed: (*rig).feedFar, consumed: (*rig).farIsRead},
	{name: "sftp_move_to", exact: true, settings: farEnds, feed: (*rig).feedFar},
}

const jmsSettings = `type: jms_input, connection: mq, queue: RIG.in`

const crashConnections = `name: crash
executors: 3
batch: {rows: 100}
checkpoint_every: 30ms
unbounded_state: true
connections:
  bus: {type: nats, url: "nats://%s", response_timeout: %[3]s}
  db: {type: postgres, url: %[2]q, response_timeout: %[3]s}
`

// responseTimeout is short so that a stall can outlast it.
const responseTimeout = time.Second

// crashBranch is a part of the job whose rows go to every kind of output.
type crashBranch struct {
	name, step, keys string
}

var (
	statelessBranches = []crashBranch{{"plain", `{type: map, from: a, add: {twice: id * 2}}`, "[id]"}}
	keyedBranches     = []crashBranch{
		{"fresh", `{type: dedupe, from: a, keys: [k], time: ts, within: 2s, idle: -1}`, "[id]"},
		{"bars", `{type: aggregate, from: a, group_by: [k], remember: false, window: {time: ts, size: 5s, idle: -1},
    columns: {n: count(*), total: sum(id), last: last(id)}}`, "[window_start, k]"},
		{"running", `{type: analytic, from: a, partition_by: [k], order_by: [ts], remember: true, add: {n: row_number(), before: "lag(id, 2)",
    total: "sum(id) OVER (ROWS UNBOUNDED PRECEDING)", mean: "avg(id / 7) OVER (ROWS 9 PRECEDING)"}}`, "[id]"},
		{"best", `{type: analytic, from: bars, partition_by: [window_end], order_by: [total desc], add: {place: rank()},
    qualify: place <= 2}`, "[window_start, k]"},
		{"pairs", `{type: join, from: a, with: b, keys: [k], time: ts, within: 700ms, idle: -1, how: inner, columns: {other: id}}
  alone: {type: discard, from: pairs.unmatched}`, "[id, other]"},
	}
)

// updatingSteps give rows that replace earlier ones. When those come depends on the clock, so only the tables can be compared.
const updatingSteps = `  totals: {type: aggregate, from: a, group_by: [id % 50 as g], emit_every: 200ms, forget_after: 1h, columns: {n: count(*), x: sum(id / 7e0)}}
  totals_table: {type: postgres_output, from: totals, connection: db, table: RIG_totals, mode: upsert, keys: [g], create_table: true}
  early: {type: aggregate, from: a, group_by: [k], emit_every: 200ms, window: {time: ts, size: 40s, slide: 20s}, columns: {n: count(*), x: median(id)}}
  early_table: {type: postgres_output, from: early, connection: db, table: RIG_early, mode: upsert, keys: [window_start, k], create_table: true}
  leaders: {type: analytic, from: a, partition_by: [k], order_by: [id * 37 % 1000 desc], add: {place: row_number()}, qualify: place <= 3,
    emit_every: 200ms, remember: true}
  leaders_table: {type: postgres_output, from: leaders, connection: db, table: RIG_leaders, mode: upsert, keys: [k, place], create_table: true}
  newest: {type: latest, from: a, keys: [k], by: [id % 1000], emit_every: 200ms, forget_after: 1h}
  newest_table: {type: postgres_output, from: newest, connection: db, table: RIG_newest, mode: upsert, keys: [k], create_table: true}
`

// crashOutputs has BRANCH for the branch, and KEYS for the columns that tell its rows apart.
const crashOutputs = `
  BRANCH_log: {type: file_output, from: BRANCH, path: disk/out/BRANCH/log.jsonl.gz}
  BRANCH_split: {type: file_output, from: BRANCH, path: "disk/out/BRANCH/split-{{k % 2}}.csv"}
  BRANCH_rolled: {type: file_output, from: BRANCH, path: "disk/out/BRANCH/rolled-{{part}}.jsonl", roll: {size: 20KB}}
  BRANCH_parquet: {type: file_output, from: BRANCH, path: "disk/out/BRANCH/{{part}}.parquet", roll: {every: 40ms}}
  BRANCH_table: {type: postgres_output, from: BRANCH, connection: db, table: RIG_BRANCH, mode: upsert, keys: KEYS, create_table: true}
  BRANCH_stream: {type: nats_output, from: BRANCH, connection: bus, subject: BRANCH, stream: BRANCH, create_stream: true}
`

// rig is one copy of a job with its own inputs and outputs. It reaches each server through a proxy.
type rig struct {
	*workspace
	t        *testing.T
	name     string
	source   crashSource
	branches []crashBranch
	sides    []string
	fed      int

	bus     *testserver.NATS
	js      jetstream.JetStream
	db      *testserver.Postgres
	maria   *testserver.MySQL
	mq      *testserver.ActiveMQ // nil unless the source is jms or openwire
	ftl     *eftl.StandIn        // nil unless the source is eftl
	far     *fileServer          // nil unless the source is on S3 or SFTP
	kafka   *testserver.Kafka    // nil unless the job reads or writes topics
	proxies []*componenttest.Proxy
}

// crashServers are those that take too long to start for each rig.
type crashServers struct {
	db    *testserver.Postgres
	maria *testserver.MySQL
	mq    *testserver.ActiveMQ
	rigs  int
}

func (s *crashServers) newRig(t *testing.T, source crashSource, keyed bool) *rig {
	s.rigs++
	r := &rig{
		workspace: newWorkspace(t), t: t, name: fmt.Sprint("rig", s.rigs), source: source,
		branches: statelessBranches, sides: []string{"a"}, bus: testserver.StartNATS(t), db: s.db, maria: s.maria,
	}
	if r.js = r.bus.JetStream(); keyed {
		r.branches, r.sides = keyedBranches, []string{"a", "b"}
	}
	job := fmt.Sprintf(crashConnections, r.proxy(r.bus.Address), r.db.URLAt(r.proxy(r.db.Address)), responseTimeout)
	switch source.name {
	case "jms":
		r.mq = s.mq
		job += fmt.Sprintf("  mq: {type: jms, url: \"stomp://%s\", response_timeout: %s}\n", r.proxy(r.mq.Addr), responseTimeout)
	case "openwire":
		r.mq = s.mq
		job += fmt.Sprintf("  mq: {type: jms, url: \"tcp://%s\", response_timeout: %s}\n", r.proxy(r.mq.OpenWireAddr), responseTimeout)
	case "eftl":
		r.ftl = startEFTL(t, eftl.StandInOptions{}, "crash", eftl.Subscription{Durable: "reader"})
		address := strings.Split(r.ftl.URL(), "/")[2]
		job += fmt.Sprintf("  feed: {type: eftl, url: %q, client_id: crash}\n", strings.Replace(r.ftl.URL(), address, r.proxy(address), 1))
	}
	job += "components:\n"
	for _, side := range r.sides {
		job += strings.ReplaceAll("  SIDE: {"+source.settings+", schema: {id: long, k: int, ts: timestamp}}\n", "SIDE", side)
		r.createInput(side)
	}
	for _, branch := range r.branches {
		outputs := crashOutputs
		if keyed && source.stream {
			outputs += "  BRANCH_rows: {type: postgres_output, from: BRANCH, connection: db, table: RIG_BRANCH_rows, create_table: true}\n"
		}
		job += strings.NewReplacer("BRANCH", branch.name, "KEYS", branch.keys).Replace("  BRANCH: " + branch.step + outputs)
	}
	if keyed {
		job += updatingSteps
	} else {
		job += r.databaseOutputs()
	}
	if r.mq != nil {
		job += "  plain_queue: {type: jms_output, from: plain, connection: mq, queue: RIG.out}\n"
	}
	job = r.useKafka(r.useFileServer(job))
	r.write("job.yaml", strings.ReplaceAll(job, "RIG", r.name))
	return r
}

func (r *rig) proxy(address string) string {
	r.proxies = append(r.proxies, componenttest.NewProxy(r.t, address))
	return r.proxies[len(r.proxies)-1].Addr()
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) createInput(side string) {
	config := jetstream.StreamConfig{Name: side}
	switch r.source.name {
	case "table":
		r.db.Query(r.t, "CREATE TABLE "+r.name+"_"+side+" (id bigint, k int, ts timestamptz)")
	case "work_queue":
		config.Retention = jetstream.WorkQueuePolicy
		fallthrough
	case "jetstream":
		_, err := r.js.CreateStream(r.t.Context(), config)
		r.must(err)
	}
}

// portion is how many rows each side gets at a time.
const portion = 600

func timeOf(id int) time.Time { return time.UnixMilli(1_700_000_000_000 + 100*int64(id)).UTC() }

// feed adds a portion to each side. The sides have other keys at each time.
func (r *rig) feed() {
	for shift, side := range r.sides {
		rows := make([]string, portion)
		for i := range rows {
			id := r.fed + i
			rows[i] = fmt.Sprintf(`{"id":%d,"k":%d,"ts":%q}`, id, (id+shift)%7, timeOf(id).Format(time.RFC3339Nano))
		}
		r.source.feed(r, side, rows)
	}
	r.fed += portion
}

// feedFile delivers the rows in three files, each by renaming as a careful sender does.
// The second is padded to several blocks, so that a run can end in the middle of it.
func (r *rig) feedFile(side string, rows []string) {
	r.must(os.MkdirAll(r.path("in/"+side), 0o755))
	for i, part := range slices.Collect(slices.Chunk(rows, len(rows)/3)) {
		text := strings.Join(part, strings.Repeat(" ", i%2*6000)+"\n")
		r.must(os.Rename(r.write("arriving", text), r.path(fmt.Sprintf("in/%s/%08d-%d.jsonl", side, r.fed, i))))
	}
}

func (r *rig) feedTable(side string, rows []string) {
	r.db.Query(r.t, fmt.Sprintf("INSERT INTO %[1]s SELECT * FROM json_populate_recordset(NULL::%[1]s, '[%s]')", r.name+"_"+side, strings.Join(rows, ",")))
}

func (r *rig) feedStream(side string, rows []string) {
	must.Await(r.t, "the test's own connection", r.js.Conn().IsConnected)
	for _, row := range rows[:len(rows)-1] {
		r.must(r.js.Conn().Publish(side, []byte(row)))
	}
	_, err := r.js.Publish(r.t.Context(), side, []byte(rows[len(rows)-1]))
	r.must(err)
}

// feedEFTL spells the time as eFTL does.
func (r *rig) feedEFTL(_ string, rows []string) {
	for i, row := range rows {
		front, _, _ := strings.Cut(row, `"ts"`)
		publishEFTL(r.t, r.ftl, fmt.Sprintf(`%s"ts":{"_m_":%d}}`, front, timeOf(r.fed+i).UnixMilli()))
	}
}

func (r *rig) feedQueue(_ string, rows []string) {
	r.mq.Client().Send(r.t, "/queue/"+r.name+".in", rows...)
}

func (r *rig) queueIsRead() bool { return r.mq.IsEmpty(r.name + ".in") }

func (r *rig) streamsAreRead() bool {
	return !slices.ContainsFunc(r.sides, func(side string) bool {
		consumer, err := r.js.Consumer(r.t.Context(), side, "reader")
		return err != nil || consumer.CachedInfo().NumPending > 0 || consumer.CachedInfo().NumAckPending > 0
	})
}

func (r *rig) glob(pattern string) []string {
	matches, err := filepath.Glob(r.path(pattern))
	r.must(err)
	return matches
}

// outputs returns the rows of every output, and the names of the files that were moved.
func (r *rig) outputs() map[string][]string {
	all := map[string][]string{}
	for _, branch := range r.branches {
		name, dir := branch.name, "disk/out/"+branch.name
		var rotated string
		for _, path := range r.glob(dir + "/log.*") {
			rotated += r.read(dir + "/" + filepath.Base(path))
		}
		log, err := gzip.NewReader(strings.NewReader(rotated))
		r.must(err)
		text, err := io.ReadAll(log)
		r.must(err)
		all[name+" log"] = strings.Fields(string(text))
		all[name+" partition 0"], all[name+" partition 1"] = r.lines(dir+"/split-0.csv"), r.lines(dir+"/split-1.csv")
		all[name+" rolled files"] = nil
		for _, path := range r.glob(dir + "/rolled-*") {
			all[name+" rolled files"] = append(all[name+" rolled files"], r.lines(dir+"/"+filepath.Base(path))...)
		}
		all[name+" Parquet"] = strings.Fields(r.run(r.write("show.yaml", `components:
  in: {type: file_input, path: "`+dir+`/*.parquet"}
  out: {type: file_output, from: in, path: "-"}`)).expect(0).stdout)
		all[name+" table"] = r.db.Query(r.t, fmt.Sprintf("SELECT * FROM %s_%s ORDER BY %s", r.name, name, strings.Trim(branch.keys, "[]")))
		if len(r.sides) > 1 && r.source.stream {
			all[name+" inserted"] = r.db.Query(r.t, fmt.Sprintf("SELECT * FROM %s_%s_rows ORDER BY %s", r.name, name, strings.Trim(branch.keys, "[]")))
		}
		all[name+" stream"] = nil
		for _, message := range r.bus.Stored(name) {
			all[name+" stream"] = append(all[name+" stream"], string(message.Data))
		}
	}
	if len(r.sides) == 1 {
		r.readDatabases(all)
	} else {
		for _, name := range []string{"totals", "early", "leaders", "newest"} {
			all[name+" table"] = r.db.Query(r.t, fmt.Sprintf("SELECT * FROM %s_%s ORDER BY 1, 2, 3", r.name, name))
		}
	}
	r.readTopics(all)
	if r.far != nil {
		r.readFileServer(all)
	}
	if r.mq != nil {
		all["plain queue"] = r.mq.Client().Drain(r.t, r.name+".out")
	}
	for _, path := range r.glob("done/*/*") {
		all["moved files"] = append(all["moved files"], strings.TrimPrefix(path, r.dir))
	}
	return all
}

// compare checks the outputs against those of an undisturbed rig, and returns how many rows came twice where they may.
func (r *rig) compare(undisturbed *rig) (repeats int) {
	got, want := r.outputs(), undisturbed.outputs()
	if log, stateless := want["plain log"]; stateless && len(log) != r.fed {
		r.t.Fatalf("the undisturbed job wrote %d of %d rows", len(log), r.fed)
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		got, want := got[name], want[name]
		if r.source.stream && strings.HasPrefix(name, "pairs") { // their order follows that in which the sides arrive
			slices.Sort(got)
			slices.Sort(want)
		}
		// Over OpenWire, that queue is filled in the transactions that acknowledge.
		if !r.source.exact && (r.source.name != "openwire" || name != "plain queue") {
			seen, count := map[string]bool{}, len(got)
			got = slices.DeleteFunc(got, func(row string) bool {
				repeat := seen[row]
				seen[row] = true
				return repeat
			})
			repeats += count - len(got)
		}
		same := 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		if same == 0 || same < max(len(got), len(want)) {
			r.t.Errorf("%s: %d rows, want %d; after %d come %q, want %q", name, len(got), len(want), same, got[same:min(same+2, len(got))], want[same:min(same+2, len(want))])
		}
	}
	if litter := slices.Concat(r.glob("disk/out/*/.*"), r.glob("disk/state/.*"), r.glob("disk/state/*.parts/journal-*")); litter != nil {
		r.t.Errorf("left over: %q", litter)
	}
	return repeats
}
