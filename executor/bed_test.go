package executor_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var numberSchema = schema.Of(schema.Column("n", schema.Long))

// bed is a world of scripted components. Their records come from a checked
// allocator, so each test also proves that the executor releases every one.
type bed struct {
	t        *testing.T
	memory   *memory.CheckedAllocator
	stateDir string
	read     atomic.Int64
	acked    atomic.Int64
	// beforeCommit may delay or fail a commit. beforeAck and beforeRead see a source's calls.
	beforeCommit func(ctx context.Context, sink string, rows []string) error
	beforeAck    func(upTo int64)
	beforeRead   func(next int64) error
	beforeDial   func() error
	// Connections that were dialled before cutOffAt never answer.
	cutOffAt atomic.Pointer[time.Time]

	mu     sync.Mutex
	kept   map[string][]string
	ids    []string
	epochs []string
	events []string
}

func newBed(t *testing.T) *bed {
	b := &bed{t: t, memory: memory.NewCheckedAllocator(memory.DefaultAllocator), stateDir: t.TempDir(), kept: map[string][]string{}}
	t.Cleanup(func() { b.memory.AssertSize(t, 0) })
	return b
}

func (b *bed) load(job string, executors int) *executor.Job {
	b.t.Helper()
	loaded, err := executor.Load(filepath.Join(b.stateDir, "job.yaml"), executor.Options{
		Text: []byte(job), StateDir: b.stateDir, Executors: executors,
		Types: []components.Type{
			{Name: "numbers", New: func() components.Component { return &numbers{bed: b} }},
			{Name: "parity", New: func() components.Component { return &parity{bed: b} }},
			{Name: "total", New: func() components.Component { return &total{bed: b} }},
			{Name: "ask", New: func() components.Component { return &ask{bed: b} }},
			{Name: "copies", New: func() components.Component { return &copies{bed: b} }},
			{Name: "keep", New: func() components.Component { return &keep{bed: b} }},
			{Name: "exact", New: func() components.Component { return &exactKeep{keep{bed: b}} }},
			{Name: "fake", New: func() components.Component { return &fakeServer{bed: b} }},
		},
	})
	if err != nil {
		b.t.Fatal(err)
	}
	return loaded
}

func (b *bed) run(job string, exitCode int) *executor.Report {
	b.t.Helper()
	return b.finish(b.load(job, 4), exitCode)
}

func (b *bed) finish(job *executor.Job, exitCode int) *executor.Report {
	b.t.Helper()
	report, err := job.Run(b.t.Context())
	if report.ExitCode != exitCode {
		b.t.Errorf("exit code %d, want %d; error: %v", report.ExitCode, exitCode, err)
	}
	return report
}

func (b *bed) rows(sink string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.kept[sink])
}

func (b *bed) expectRows(sink string, want []string) {
	b.t.Helper()
	if got := b.rows(sink); !slices.Equal(got, want) {
		b.t.Errorf("%s has %d rows, want %d:\n%v\nwant\n%v", sink, len(got), len(want), got[:min(len(got), 50)], want[:min(len(want), 50)])
	}
}

func (b *bed) note(event string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, event)
}

func (b *bed) record(values []int64) arrow.Record {
	builder := array.NewRecordBuilder(b.memory, numberSchema)
	defer builder.Release()
	builder.Field(0).(*array.Int64Builder).AppendValues(values, nil)
	return builder.NewRecord()
}

func counting(to int) []string {
	var rows []string
	for n := range to {
		rows = append(rows, strconv.Itoa(n))
	}
	return rows
}

// numbers gives 0, 1, 2 and so on, in chunks of random size that take a random time to decode.
type numbers struct {
	Rows       int64            `yaml:"rows"`
	Stream     bool             `yaml:"stream"`
	Durable    bool             `yaml:"durable"`
	Stop       *components.Stop `yaml:"stop"`
	Bad        []int64          `yaml:"bad"`
	Connection *fakeServer      `yaml:"connection"`

	bed        *bed
	next, done int64
	opened     bool
}

func (s *numbers) Plan(p *components.Plan) {
	p.Output(numberSchema)
}

func (s *numbers) Delivers() components.Delivers {
	switch {
	case s.Stream && s.Durable:
		return components.Delivers{Guarantee: components.Replayable, Stop: s.Stop}
	case s.Stream:
		return components.Delivers{Guarantee: components.AtMostOnce, Stop: s.Stop}
	}
	return components.Delivers{Guarantee: components.Ends}
}

func (s *numbers) Open(_ context.Context, run *components.Run) error {
	if s.bed.note("open source"); !s.opened && run.Saved != nil {
		s.done, _ = strconv.ParseInt(string(run.Saved), 10, 64)
	}
	s.opened, s.next = true, s.done
	return nil
}

func (s *numbers) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if s.bed.beforeRead != nil {
		if err := s.bed.beforeRead(s.next); err != nil {
			return components.Chunk{}, err
		}
	}
	if s.next >= s.Rows && !s.Stream {
		return components.Chunk{}, io.EOF
	} else if s.next >= s.Rows {
		<-ctx.Done()
		return components.Chunk{}, ctx.Err()
	}
	first := s.next
	end := min(s.Rows, first+1+rand.Int64N(int64(min(limit.Rows, 20))))
	s.next = end
	s.bed.read.Add(end - first)
	chunk := components.Chunk{
		Messages: int(end - first),
		Decode:   func(out *components.Output) error { return s.decode(first, end, out) },
		Done:     func() error { s.done = end; return nil },
		Ack: func(context.Context) error {
			if s.bed.beforeAck != nil {
				s.bed.beforeAck(end)
			}
			s.bed.acked.Store(end)
			return nil
		},
	}
	if !s.Stream {
		confirm := chunk.Ack
		chunk.Ack, chunk.Done = nil, func() error { s.done = end; return confirm(ctx) }
	}
	return chunk, nil
}

func (s *numbers) decode(first, end int64, out *components.Output) error {
	time.Sleep(rand.N(100 * time.Microsecond))
	origin := &numberOrigin{first}
	var values []int64
	units := []int32{}
	for n := first; n < end; n++ {
		if slices.Contains(s.Bad, n) {
			out.Reject(components.Batch{Origin: origin}, schema.RowError{Row: int(n - first), Err: errors.New("unlucky")})
		} else {
			values, units = append(values, n), append(units, int32(n-first))
		}
	}
	out.Emit(components.Batch{Record: s.bed.record(values), Origin: origin, Units: units})
	return nil
}

func (s *numbers) Save() ([]byte, error) {
	if !s.Durable {
		return nil, nil
	}
	return strconv.AppendInt(nil, s.done, 10), nil
}

func (s *numbers) Close(context.Context) error {
	s.bed.note("close source")
	return nil
}

type numberOrigin struct{ first int64 }

func (o *numberOrigin) Place(unit int) string { return fmt.Sprint("number ", o.first+int64(unit)) }
func (o *numberOrigin) Data(unit int) []byte  { return []byte{byte(o.first + int64(unit))} }

func (o *numberOrigin) AppendID(dst []byte, unit int) []byte {
	return strconv.AppendInt(dst, o.first+int64(unit), 10)
}

// parity sends rows to the ports even and odd.
type parity struct {
	PanicAt int64 `yaml:"panic_at" default:"-1"`
	bed     *bed
}

func (*parity) Plan(p *components.Plan) {
	p.Port("even", p.Input, components.UnreadIsFault)
	p.Port("odd", p.Input, components.UnreadIsReject)
}

func (s *parity) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	for remainder, port := range []string{"even", "odd"} {
		var values []int64
		rows := []int32{}
		for row, n := range schema.Values[int64](batch.Record.Column(0)) {
			if n == s.PanicAt {
				panic("a bug")
			} else if n%2 == int64(remainder) {
				values, rows = append(values, n), append(rows, int32(row))
			}
		}
		out.EmitTo(port, batch.Derive(s.bed.record(values), rows))
	}
	return nil
}

// total emits the sum of each hundred rows, and of the rest at the end.
type total struct {
	Keep  string `yaml:"keep"`
	bed   *bed
	state struct{ Sum, Rows int64 }
}

func (s *total) Plan(p *components.Plan) {
	p.Output(numberSchema)
	p.Fingerprint = s.Keep
}

func (s *total) Traits() components.Traits { return components.Traits{KeepsState: s.Keep != ""} }

func (*total) Open(context.Context, *components.Run) error { return nil }
func (*total) Close(context.Context) error                 { return nil }
func (s *total) Snapshot(w io.Writer) error                { return binary.Write(w, binary.BigEndian, s.state) }
func (s *total) Restore(r io.Reader) error                 { return binary.Read(r, binary.BigEndian, &s.state) }

func (s *total) Stage(batch components.Batch, _ *components.Output) (components.Merge, error) {
	return func(out *components.Output) error {
		for _, n := range schema.Values[int64](batch.Record.Column(0)) {
			s.state.Sum += n
			if s.state.Rows++; s.state.Rows == 100 {
				_, _ = s.Flush(out)
			}
		}
		return nil
	}, nil
}

func (s *total) Flush(out *components.Output) (bool, error) {
	if s.state.Rows > 0 {
		out.Emit(components.Batch{Record: s.bed.record([]int64{s.state.Sum})})
	}
	s.state.Sum, s.state.Rows = 0, 0
	return false, nil
}

// keep stores each row as text.
type keep struct {
	Connection *fakeServer `yaml:"connection"`
	Replaces   bool        `yaml:"replaces"`
	Refuse     string      `yaml:"refuse"`
	Epoch      bool        `yaml:"epoch"`
	bed        *bed
	name       string
}

// exactKeep cuts back to its mark after a crash, as a file does.
type exactKeep struct{ keep }

func (s *keep) Plan(p *components.Plan) {
	s.name = p.Name
}

func (s *keep) Traits() components.Traits {
	return components.Traits{Concurrent: true, Replaces: s.Replaces}
}

func (s *keep) Open(_ context.Context, run *components.Run) error {
	s.bed.note("open sink")
	if s.Epoch {
		epoch, err := run.Epoch()
		s.bed.epochs = append(s.bed.epochs, epoch)
		return err
	}
	if mark, err := strconv.Atoi(string(run.Saved)); err == nil && run.Checkpoints {
		s.bed.kept[s.name] = s.bed.kept[s.name][:mark]
	}
	return nil
}

func (s *exactKeep) Save() ([]byte, error) {
	return []byte(strconv.Itoa(len(s.bed.rows(s.name)))), nil
}

func (s *keep) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	rows, ids := make([]string, batch.Len()), make([]string, batch.Len())
	namer := components.RowIDs{Batch: batch}
	for row := range rows {
		for i, column := range batch.Record.Columns() {
			rows[row] += "|"[:min(i, 1)] + string(schema.AppendText(nil, column, row))
		}
		ids[row] = string(namer.Append(nil, row))
	}
	var sentOn components.Conn
	return components.Delivery{
		Send: func(_ context.Context, conn components.Conn) error { sentOn = conn; return nil },
		Commit: func(ctx context.Context, conn components.Conn, out *components.Output) error {
			if conn != sentOn {
				return errors.New("Commit got another connection than Send")
			}
			if c, _ := conn.(*fakeConn); c != nil && s.bed.cutOffAt.Load() != nil && c.dialled.Before(*s.bed.cutOffAt.Load()) {
				<-ctx.Done()
				return ctx.Err()
			}
			if s.bed.beforeCommit != nil {
				if err := s.bed.beforeCommit(ctx, s.name, rows); err != nil {
					return err
				}
			}
			if row := slices.Index(rows, s.Refuse); row >= 0 {
				out.Reject(batch, schema.RowError{Row: row, Err: errors.New("refused")})
				rows = slices.Delete(rows, row, row+1)
			}
			s.bed.mu.Lock()
			defer s.bed.mu.Unlock()
			s.bed.kept[s.name], s.bed.ids = append(s.bed.kept[s.name], rows...), append(s.bed.ids, ids...)
			return nil
		},
	}, nil
}

func (s *keep) Prepare(context.Context, *components.Output) error {
	s.bed.note("prepare")
	return nil
}

func (s *keep) Publish(context.Context) error {
	s.bed.note("publish")
	return nil
}

func (s *keep) Close(context.Context) error {
	s.bed.note("close sink")
	return nil
}

type fakeServer struct {
	components.Endpoint
	bed *bed
}

func (*fakeServer) Plan(*components.Plan)                       {}
func (*fakeServer) Open(context.Context, *components.Run) error { return nil }

func (s *fakeServer) Dial(context.Context, string) (components.Conn, error) {
	if s.bed.beforeDial != nil {
		if err := s.bed.beforeDial(); err != nil {
			return nil, err
		}
	}
	return &fakeConn{dialled: time.Now()}, nil
}

type fakeConn struct {
	dialled time.Time
	closed  atomic.Bool
}

func (c *fakeConn) Alive() bool { return !c.closed.Load() }

func (c *fakeConn) Close() error {
	c.closed.Store(true)
	return nil
}
