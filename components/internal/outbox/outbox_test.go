package outbox_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
)

// filled returns an outbox with a message of each size, which holds two rows.
func filled(sizes ...int) *outbox.Outbox[int] {
	box := new(outbox.Outbox[int])
	for i, size := range sizes {
		box.Add(2*i, 2*i+2, make([]byte, size), i)
	}
	return box
}

func wantWindow(t *testing.T, window []*outbox.Message[int], want ...int) {
	t.Helper()
	var got []int
	for _, m := range window {
		got = append(got, m.Meta)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the window has %v, not %v", got, want)
	}
}

func TestARetryGoesOnFromTheFirstUnconfirmedMessage(t *testing.T) {
	box := filled(1, 1, 1, 1, 1)
	window := box.Window(outbox.Limit{})
	window[0].Confirm()
	window[2].Confirm()
	box.Reject(window[3], errors.New("refused"))
	window[4].Duplicate = true
	window[4].Skip()
	if !box.Waiting() {
		t.Fatal("message 1 counts as confirmed")
	}
	window = box.Window(outbox.Limit{Messages: 1})
	wantWindow(t, window, 1)
	outbox.Confirm(window)
	window = box.Window(outbox.Limit{})
	wantWindow(t, window, 2)
	outbox.Confirm(window)
	wantWindow(t, box.Window(outbox.Limit{}))

	var out components.Output
	box.Finish(&out)
	if got := fmt.Sprint(out.Rejects[0].Rows[0].Row, out.Rejects[0].Rows[1].Row, len(out.Rejects[0].Rows), out.Duplicates); got != "6 7 2 2" {
		t.Fatalf("the rejected rows, their number and the duplicates are %s", got)
	}
}

func TestAWindowKeepsItsLimitButAlwaysHasRoomForOne(t *testing.T) {
	box := filled(4, 6, 1, 50, 1)
	for _, want := range [][]int{{0, 1}, {2}, {3}, {4}, nil} {
		window := box.Window(outbox.Limit{Bytes: 10})
		wantWindow(t, window, want...)
		outbox.Confirm(window)
	}
}
