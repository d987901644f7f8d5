package nats_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

var subjectStream = jetstream.StreamConfig{Name: "S", Subjects: []string{"b.>"}}

func writeFile(path string) string {
	return fmt.Sprintf(`
	rows: {type: file_input, path: %s, schema: {id: long, pad: string}}
	out: {type: nats_output, from: rows, connection: bus, stream: S, subject: b.test}`, path)
}

// paddedRows returns lines that are long enough for a few thousand to make several batches.
func paddedRows(format string, count int) string {
	return strings.Join(numbered(strings.ReplaceAll(format, "PAD", strings.Repeat("x", 1000)), 1, count), "\n") + "\n"
}

func reports(t *testing.T, report *executor.Report, written, duplicates uint64) {
	t.Helper()
	if out := report.Components["out"]; uint64(out.RowsOut) != written || uint64(out.Duplicates) != duplicates {
		t.Errorf("%d rows written and %d duplicates, want %d and %d", out.RowsOut, out.Duplicates, written, duplicates)
	}
}

const manyRows = 6000

// failOnTheLastLine runs a job on a file that ends badly, mends the file, and returns how many rows were stored.
func failOnTheLastLine(j *job, path, good, last string, stream jetstream.Stream) uint64 {
	j.t.Helper()
	must.Succeed(j.t, os.WriteFile(path, []byte(good+fmt.Sprintf(last, `"bad"`)), 0o600))
	j.fails("bad")
	must.Succeed(j.t, os.WriteFile(path, []byte(good+fmt.Sprintf(last, manyRows)), 0o600))
	stored := held(j.t, stream)
	if stored == 0 {
		j.t.Fatal("the failed run stored nothing")
	}
	return stored
}

func TestAfterAFileIsMendedUnchangedRowsAreStoredOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ good, last string }{
		"in.jsonl": {paddedRows(`{"id":%d,"pad":"PAD"}`, manyRows-1), `{"id":%v,"pad":"y"}`},
		"in.csv":   {"id,pad\n" + strings.Repeat(paddedRows("%d,PAD", 1), manyRows-1), "%v,y"},
	} {
		eachIngest(t, subjectStream, func(t *testing.T, server *testserver.NATS, stream jetstream.Stream) {
			path := filepath.Join(t.TempDir(), name)
			j := newJob(t, "url: "+server.URL, writeFile(path))
			stored := failOnTheLastLine(j, path, c.good, c.last, stream)
			// A row that was changed meanwhile is a new one.
			text, err := os.ReadFile(path)
			must.Succeed(t, err)
			must.Succeed(t, os.WriteFile(path, []byte(strings.Replace(string(text), "xx", "xz", 1)), 0o600))
			reports(t, j.run(), manyRows-stored+1, stored-1)
			if got := held(t, stream); got != manyRows+1 {
				t.Errorf("%d messages are stored", got)
			}
		})
	}
}

func TestARerunWithRenamedComponentsStoresEachRowOnce(t *testing.T) {
	t.Parallel()
	eachIngest(t, subjectStream, func(t *testing.T, server *testserver.NATS, stream jetstream.Stream) {
		path := filepath.Join(t.TempDir(), "in.jsonl")
		j := newJob(t, "url: "+server.URL, strings.Replace(writeFile(path), "out:", "bus_out:", 1))
		stored := failOnTheLastLine(j, path, paddedRows(`{"id":%d,"pad":"PAD"}`, manyRows-1), `{"id":%v,"pad":"y"}`, stream)
		rename := strings.NewReplacer("rows: {", "lines: {was: rows, ", "from: rows", "from: lines, was: bus_out")
		j.write("url: "+server.URL, rename.Replace(writeFile(path)))
		reports(t, j.run(), manyRows-stored, stored)
	})
}

func TestARerunToAnotherSubjectStoresEveryRow(t *testing.T) {
	t.Parallel()
	for _, subject := range []string{"b.%s", "b.%s.{{id %% 2}}"} {
		eachIngest(t, subjectStream, func(t *testing.T, server *testserver.NATS, stream jetstream.Stream) {
			to := func(place string) string {
				return strings.Replace(writeStream(1000, fmt.Sprintf("subject: '"+subject+"'", place)), "{id: n}", "{id: n}, rate: 2000", 1)
			}
			j := newJob(t, "url: "+server.URL, to("test"))
			r := j.start()
			must.Await(t, "the first message", func() bool { return held(t, stream) > 0 })
			r.abort()
			<-r.ended
			j.write("url: "+server.URL, to("prod"))
			reports(t, j.run(), 1000, 0)
			prod := slices.DeleteFunc(server.Stored("S"), func(m *jetstream.RawStreamMsg) bool { return strings.Contains(m.Subject, "test") })
			same(t, bodies(prod), numbered(idRow, 0, 999))
		})
	}
}

func TestDuplicatesAreReportedApart(t *testing.T) {
	t.Parallel()
	mayFill := subjectStream
	mayFill.MaxMsgs, mayFill.Discard = 1000, jetstream.DiscardNew
	for _, config := range []jetstream.StreamConfig{subjectStream, mayFill} {
		eachIngest(t, config, func(t *testing.T, server *testserver.NATS, _ jetstream.Stream) {
			run := func(rows int, id string) *executor.Report {
				return newJob(t, "url: "+server.URL, writeStream(rows, "subject: b.x, message_id: "+id)).run()
			}
			reports(t, run(20, "id % 10"), 10, 10)
			reports(t, run(10, "id"), 0, 10)
			reports(t, run(30, "id"), 20, 10)
		})
	}
}

func TestARerunAfterTheDuplicateWindowStoresEachRowOnce(t *testing.T) {
	t.Parallel()
	config := subjectStream
	config.Duplicates = 100 * time.Millisecond
	eachIngest(t, config, func(t *testing.T, server *testserver.NATS, stream jetstream.Stream) {
		js, path := server.JetStream(), filepath.Join(t.TempDir(), "in.jsonl")
		j := newJob(t, "url: "+server.URL, writeFile(path))
		stored := failOnTheLastLine(j, path, paddedRows(`{"id":%d,"pad":"PAD"}`, manyRows-1), `{"id":%v,"pad":"y"}`, stream)
		probes := uint64(0)
		must.Await(t, "the stream to forget a later id", func() bool {
			ack, err := js.Publish(t.Context(), "b.probe", nil, jetstream.WithMsgID("probe"))
			must.Succeed(t, err)
			if !ack.Duplicate {
				probes++
			}
			return probes == 2
		})
		reports(t, j.run(), manyRows-stored, stored)
		if got := held(t, stream) - probes; got != manyRows {
			t.Errorf("%d messages are stored", got)
		}
		reports(t, j.run(), manyRows, 0)
	})
}
