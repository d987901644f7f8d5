//go:build linux

package tests

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// outsideChanges are what people and servers do around a job that is down. None may change its
// output. Each reports whether it applies to the job.
var outsideChanges = map[string]func(*trial) bool{
	"the job's folder was moved":     (*trial).moveFolder,
	"the job file was edited":        (*trial).editJob,
	"the glob was widened":           (*trial).widenGlob,
	"the durable expired":            (*trial).expireDurable,
	"the read messages were purged":  (*trial).purgeRead,
	"the table was rewritten":        (*trial).rewriteTable,
	"another job wrote to the table": (*trial).writeBeside,
	"the read records were deleted":  (*trial).truncateTopic,
	"the topic got a partition":      (*trial).addPartition,
}

func (c *trial) changeTheWorld() {
	names := slices.Sorted(maps.Keys(outsideChanges))
	for _, i := range c.random.Perm(len(names)) {
		if outsideChanges[names[i]](c) {
			c.tally[names[i]]++
			return
		}
	}
}

func (c *trial) moveFolder() bool {
	moved := c.t.TempDir() + "/moved"
	c.must(os.Rename(c.dir, moved))
	c.dir = moved
	return true
}

func (c *trial) editJob() bool {
	_, rest, _ := strings.Cut(c.read("job.yaml"), "batch:")
	c.write("job.yaml", fmt.Sprintf("# edited\nname: crash\nexecutors: %d\nbatch:%s", 1+c.random.IntN(4), rest))
	return true
}

func (c *trial) widenGlob() bool {
	job := c.read("job.yaml")
	widened := strings.ReplaceAll(job, `/*.jsonl", settle`, `/*.{jsonl,ndjson}", format: json, settle`)
	c.write("job.yaml", widened)
	return widened != job
}

func (c *trial) expireDurable() bool {
	if c.source.name != "jetstream" || c.js.DeleteConsumer(c.t.Context(), "a", "reader") != nil {
		return false
	}
	// On a stream whose consumers cannot expire, deleting a durable after a clean end asks to read it anew.
	stream, err := c.js.Stream(c.t.Context(), "a")
	c.must(err)
	config := stream.CachedInfo().Config
	config.ConsumerLimits.InactiveThreshold = time.Hour
	_, err = c.js.UpdateStream(c.t.Context(), config)
	c.must(err)
	return true
}

func (c *trial) purgeRead() bool {
	consumer, err := c.js.Consumer(c.t.Context(), "a", "reader")
	if c.source.name != "jetstream" || err != nil {
		return false
	}
	stream, err := c.js.Stream(c.t.Context(), "a")
	c.must(err)
	read := consumer.CachedInfo().AckFloor.Stream
	return read > 0 && stream.Purge(c.t.Context(), jetstream.WithPurgeSequence(read+1)) == nil
}

func (c *trial) rewriteTable() bool {
	if c.source.name == "table" {
		c.db.Query(c.t, "VACUUM FULL "+c.name+"_a")
	}
	return c.source.name == "table"
}

// writeBeside has another job add a row to the upserted table of both the rig and its twin.
func (c *trial) writeBeside() bool {
	if len(c.sides) > 1 || c.mq != nil {
		return false
	}
	for _, r := range []*rig{c.rig, c.twin} {
		r.run(r.write("beside.yaml", fmt.Sprintf(`components:
  in: {type: generate, rows: 1, columns: {id: "cast(-%d as long)", k: 0, ts: "timestamp_millis(0)", twice: "cast(0 as long)"}}
  out: {type: postgres_output, from: in, connection: {type: postgres, url: %q}, table: %s_plain, mode: upsert, keys: [id], create_table: true}`,
			1+c.kills, r.db.URLAt(r.db.Address), r.name))).expect(0)
	}
	return true
}

// rotateLogs renames the appended files, as logrotate does, once a run has ended.
func (c *trial) rotateLogs() {
	c.finish(c.launch())
	for _, branch := range c.branches {
		dir := c.path("disk/out/" + branch.name)
		if os.Rename(dir+"/log.jsonl.gz", fmt.Sprintf("%s/log.%06d.jsonl.gz", dir, c.fed)) == nil {
			c.tally["logs that were rotated"]++
		}
	}
}
