package expr

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

// listRows has in row n the number n, and the list from n on with as many elements as sizes[n] says. Size -1 is a null.
func listRows(sizes ...int) arrow.Record {
	record := schema.NewRecordBuilder(must.Get(schema.Parse("{n: long, l: list<long>}")), len(sizes))
	n, l := record.Columns[0], record.Columns[1]
	for row, size := range sizes {
		n.Int64s = append(n.Int64s, int64(row))
		for i := range size {
			l.Children[0].Int64s = append(l.Children[0].Int64s, int64(row+i))
		}
		if size < 0 {
			l.AppendNull()
		} else {
			l.EndList()
		}
	}
	return record.Finish()
}

func showRows(column arrow.Array, failed []schema.RowError) (shown []string) {
	for row := range column.Len() {
		shown = append(shown, string(schema.AppendJSON(nil, column, row)))
	}
	for _, failure := range failed {
		shown[failure.Row] = "failed"
	}
	return shown
}

func TestALambdaDoesNotCopyAnOuterListForEachElement(t *testing.T) {
	const size = 2000
	record := listRows(size, size)
	for text, want := range map[string]string{
		"array_max(transform(l, x -> x - l[0]))":                                   "[1999 1999]",
		"array_min(transform(l, (x, i) -> x - l[greatest(i - 1, 0)]))":             "[0 0]",
		"size(filter(l, x -> x * size(l) > aggregate(l, 0L, (a, y) -> a + y)))":    "[1000 1000]",
		"exists(l, x -> array_contains(l, x + 2000 - n))":                          "[false true]",
		"forall(l, x -> array_position(l, double(x)) = x - array_min(l) + 1)":      "[true true]",
		"transform(array(struct(l)), s -> array_max(transform(s.l, x -> s.l[1])))": "[[1] [2]]",
	} {
		compiled := must.Get(Compile(text, Scope{Schema: record.Schema()}))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		column, failed := compiled.Eval(record)
		runtime.ReadMemStats(&after)
		const oneCopyForEach = 2 * size * size * 8
		got, used := fmt.Sprint(showRows(column, failed)), after.TotalAlloc-before.TotalAlloc
		if got != want || used > oneCopyForEach/10 {
			t.Errorf("%s gave %s with %d bytes, want %s", text, got, used, want)
		}
	}
}

func TestAnOuterValueFailsOnlyTheRowsWhoseElementsReachIt(t *testing.T) {
	record := listRows(0, 1, 3, -1, 2)
	for text, want := range map[string]string{
		"transform(l, x -> l[1])":                                     "[[] failed [3,3,3] null [5,5]]",
		"transform(l, (x, i) -> if(i > 1, l[2], 0))":                  "[[] [0] [0,0,4] null [0,0]]",
		"transform(l, x -> size(filter(l, y -> y > x and l[2] > 0)))": "[[] [0] [2,1,0] null failed]",
		"aggregate(l, 0L, (a, x) -> a + 6 div (n - 1), a -> a + n)":   "[0 failed 20 null 8]",
		"transform(l, l -> l + n)":                                    "[[] [2] [4,5,6] null [8,9]]",
	} {
		if got := fmt.Sprint(showRows(must.Get(Compile(text, Scope{Schema: record.Schema()})).Eval(record))); got != want {
			t.Errorf("%s gave %s, want %s", text, got, want)
		}
	}
}

func TestNestedLambdasNeverHoldAllPairsOfElements(t *testing.T) {
	const size = 4000
	record := listRows(size)
	compiled := must.Get(Compile("size(filter(l, x -> exists(l, y -> y > x)))", Scope{Schema: record.Schema()}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := fmt.Sprint(showRows(compiled.Eval(record)))
	runtime.ReadMemStats(&after)
	if grown := after.Sys - before.Sys; got != "[3999]" || grown > size*size*8 {
		t.Errorf("got %s, and memory grew by %d bytes", got, grown)
	}
}

// Together the lists are too long to copy at once, and each alone is not.
func TestALambdaInSlicesGivesWhatItDoesForEachRowAlone(t *testing.T) {
	record := listRows(300, 0, 250, -1, 1, 350, 200)
	for _, text := range []string{
		"transform(l, x -> size(filter(l, y -> y < x)))",
		"transform(l, (x, i) -> array_join(slice(l, i + 1, 2), '-'))",
		"filter(l, x -> x % 3 = 0 and exists(l, y -> y = 2 * x and rand() < 0.5))",
		"transform(l, x -> 1 div (size(array_remove(l, x)) - 249))",
		"transform(l, x -> slice(array_remove(l, x), 1, 2))",
	} {
		compiled := must.Get(Compile(text, Scope{Schema: record.Schema()}))
		for row, got := range showRows(compiled.EvalSeeded(record, 7, 0)) {
			if want := showRows(compiled.EvalSeeded(record.NewSlice(int64(row), int64(row+1)), 7, int64(row)))[0]; got != want {
				t.Errorf("%s gave %.80s for row %d, want %.80s", text, got, row, want)
			}
		}
	}
}
