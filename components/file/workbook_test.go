package file_test

import (
	"fmt"
	"testing"
)

func TestAStreamStartsANewWorkbookWhenASheetIsFull(t *testing.T) {
	const rows = 1<<20 + 5
	b := newBed(t)
	b.run(fmt.Sprintf("in: {type: generate, rows: %d, rate: 100000000, columns: {n: 1}}", rows), output("out/{{part}}.xlsx"))
	names := b.list("out")
	if len(names) != 2 {
		t.Fatalf("got the files %q", names)
	}
	if got := newBed(t).run(input(b.path("out/*.xlsx")), "out: {type: discard, from: in}").Components["in"].RowsOut; got != rows {
		t.Errorf("got %d rows", got)
	}
}
