package transform

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// handAhead stages so many records side by side before any takes its turn, as executors do.
func (r *stepRun) handAhead(records []arrow.Record, ahead int) error {
	for records := range slices.Chunk(records, ahead) {
		outs, merges, errs := make([]components.Output, ahead), make([]components.Merge, len(records)), make([]error, ahead)
		var executors sync.WaitGroup
		for i, record := range records {
			executors.Go(func() {
				merges[i], errs[i] = r.node.Component.(components.Step).Stage(components.Batch{Record: record, Source: "a"}, &outs[i])
			})
		}
		executors.Wait()
		r.must(errors.Join(errs...))
		for i, merge := range merges {
			if err := merge(&outs[i]); err != nil {
				return err
			}
			r.collect(&outs[i])
		}
	}
	return nil
}

func (r *stepRun) records(rows []string, size int) (records []arrow.Record) {
	for rows := range slices.Chunk(rows, size) {
		records = append(records, recordOfJSON(r.t, r.edge("a").Link.Schema, rows))
	}
	return records
}

func TestShardsAndSpillingChangeNothing(t *testing.T) {
	const cheap = `columns: {n: count(*), xs: sum(x / 7e0), nan: max(sqrt(x)), at: first(id), big: sum(n * 100000000000000), ratio: 1 / min(g)}`
	const varied = `columns: {kinds: count(distinct s), text: last(s), list: collect_list(g), some: sum(distinct x / 7e0) filter (where b)}`
	rows := randomTrades(7, 30_000, 0)
	records := stepJob{step: "type: dedupe, from: a", a: tradeColumns}.start(t).records(rows, 700)
	for _, c := range []struct {
		step     string
		batches  int
		memories []string
	}{
		{"type: aggregate, group_by: 'nullif(id * 7 % 25001 - 900, 5)', " + cheap, len(records), []string{"1GiB", "1900KiB"}},
		{"type: aggregate, group_by: [id % 9001 * 1000003, id % 2], " + varied, len(records), []string{"1GiB", "4500KiB"}},
		{"type: aggregate, group_by: [k, g], " + everyCall, 3, []string{"1KiB"}},
		{"type: aggregate, group_by: [tags, x]", 3, []string{"1KiB"}},
		{"type: dedupe, keys: [id * 7 % 9001, id % 2]", len(records), []string{"1GiB", "850KiB"}},
		{"type: dedupe, keys: [k, x]", 3, []string{"1KiB"}},
	} {
		job := stepJob{step: c.step + ", from: a", a: tradeColumns}
		plain := job.start(t)
		plain.must(plain.handAhead(records[:c.batches], 1))
		want := plain.finish().ports
		for _, memory := range c.memories {
			job.memory, job.executors = memory, 3
			r := job.start(t)
			r.must(r.handAhead(records[:c.batches], min(c.batches-1, 14))) // more than a shard's queue holds
			r.finish()
			for _, port := range []string{"", duplicatePort, components.RejectPort} {
				r.expect(port, want[port]...)
			}
			if spilled := r.dirCalls > 0; spilled != (memory != "1GiB") {
				t.Errorf("%s in %s: spilled is %t", c.step, memory, spilled)
			}
		}
	}
}

func numberedRows(count int) []string {
	rows := make([]string, count)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"n":%d}`, i)
	}
	return rows
}

func TestSpillingSaysWhyItFails(t *testing.T) {
	for _, step := range []string{"type: aggregate, from: a, group_by: n", "type: dedupe, from: a"} {
		r := stepJob{step: step, a: "n: long", memory: "1KiB", executors: 1}.start(t)
		r.must(os.Remove(r.dir))
		failsWith(t, r.handAhead(r.records(numberedRows(200_000), 10_000), 1), "`memory`", "cannot be written to disk")
	}
	const step = `type: aggregate, from: a, group_by: n % 2, columns: {all: "collect_list(repeat('x', 100000))"}`
	r := stepJob{step: step, a: "n: long", memory: "1MiB", executors: 1}.start(t)
	r.must(r.handAhead(r.records(numberedRows(100), 5), 1))
	_, err := r.node.Component.(components.Step).Flush(new(components.Output))
	failsWith(t, err, "one group", "`memory`")
}

// sharingAPartition returns two numbers that meet in one partition as keys, each after a text.
func sharingAPartition(text string) (first, second int64) {
	partitions, seen := spill.NewPartitions(nil), map[int]int64{}
	texts := schema.NewBuilder(schema.String, 1)
	texts.AppendString(text)
	for n := int64(1); ; n++ {
		key := keyed.EncodeKeys([]arrow.Array{texts.Finish(), schema.WrapValues(schema.Long, []int64{n}, nil)}, 1, nil)
		part := partitions.Of(key.At(0))
		key.Release()
		if seen[part] > 0 {
			return seen[part], n
		}
		seen[part] = n
	}
}

// A partition has room for one of the keys, but not for both.
func TestAPartitionThatIsTooLargeIsSplit(t *testing.T) {
	const size = 2_500_000
	a, b := sharingAPartition(strings.Repeat("x", size))
	keys := fmt.Sprintf(`["repeat('x', %d) as text", "if(n %% 2 = 0, %d, %d) as k"]`, size, a, b)
	for step, want := range map[string][]string{
		"type: aggregate, columns: {text: length(text), n: sum(n)}, group_by: ": {fmt.Sprint(a, size, 2), fmt.Sprint(b, size, 4)},
		"type: dedupe, keys: ": {"0", "1"},
	} {
		if strings.Contains(step, "dedupe") {
			step += strings.NewReplacer(" as text", "", " as k", "").Replace(keys)
		} else {
			step += keys
		}
		r := stepJob{step: step + ", from: a", a: "n: long", memory: "1MiB", executors: 1}.start(t)
		r.must(r.handAhead(r.records(numberedRows(4), 1), 1))
		r.finish().expect("", want...)
	}
}

func TestDistinctValuesAreCountedBeyondMemory(t *testing.T) {
	const columns = `columns: {long: "count(distinct repeat('x', 3000) || n % 3500)", pairs: "count(distinct n % 7, n % 11)", n: count(*)}`
	for keys, want := range map[string][]string{"": {"3500 77 8000"}, "group_by: n < 7000, ": {"true 3500 77 7000", "false 1000 77 1000"}} {
		r := stepJob{step: "type: aggregate, from: a, " + keys + columns, a: "n: long", memory: "1KiB", executors: 1}.start(t)
		r.must(r.handAhead(r.records(numberedRows(8000), 500), 1))
		r.finish().expect("", want...)
	}
}

func TestOneSmallGroupFitsInAnyMemory(t *testing.T) {
	job := stepJob{step: "type: aggregate, from: a, columns: {n: sum(n), middle: median(n)}", a: "n: long", memory: "1KiB", executors: 1}
	job.run(t).expect("", "null null")
	job.run(t, rowsFrom("a", numberedRows(5)...)...).expect("", "10 2.0")
}

// The large group's partition is split, which gives more series of results than there are partitions.
func TestSmallGroupsKeepTheirOrderAroundALargeOne(t *testing.T) {
	const step = `type: aggregate, from: a, group_by: {k: "if(n % 2 = 0, 0, n)"},
    columns: {n: "count(distinct if(n % 2 = 0, repeat('x', 3000), '') || n)"}`
	want := []string{"0 2000"}
	for n := 1; n < 4000; n += 2 {
		want = append(want, fmt.Sprint(n, 1))
	}
	r := stepJob{step: step, a: "n: long", memory: "1KiB", executors: 1}.start(t)
	r.must(r.handAhead(r.records(numberedRows(4000), 500), 1))
	r.finish().expect("", want...)
}

// Held back, the rows of a would move the window's time for b too.
func TestADedupeDoesNotSpillIfThatCouldMakeRowsLate(t *testing.T) {
	const window = "type: aggregate, window: {time: timestamp_seconds(n), size: 1s}, columns: {rows: count(*)}"
	for from, spills := range map[string]bool{"a": true, "[a, b]": false} {
		r := stepJob{step: "type: dedupe, from: " + from, next: window, a: "n: long", memory: "1KiB", executors: 1}.start(t)
		if err := r.feed(rowsFrom("a", numberedRows(9)...)...); (err == nil) != spills {
			t.Errorf("from %s: got %v", from, err)
		}
	}
}
