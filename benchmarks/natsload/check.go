package natsload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jobrun/jobrun/internal/orders"
)

// row is what a command makes of an order.
type row struct {
	ID       int64
	TS       time.Time
	Symbol   string
	Side     string
	Notional float64
	Desk     string
}

func (r row) equal(other row) bool {
	r.TS, other.TS = r.TS.UTC(), other.TS.UTC()
	return r == other
}

// load is the orders that go in, and what must come out. It is worked out with the standard library alone.
type load struct {
	messages [][]byte
	verbatim bool
	kept     []int // the orders that pass, ascending
	want     []row // by order; the zero row for one that does not pass
}

func newLoad(rows int, verbatim bool) (*load, error) {
	l := &load{messages: orders.New(1).JSON(rows), verbatim: verbatim, want: make([]row, rows)}
	for i, message := range l.messages {
		var order struct {
			row
			Qty, Price float64
			Venue      string
			Trader     struct{ Desk string }
		}
		if err := json.Unmarshal(message, &order); err != nil {
			return nil, err
		}
		if verbatim || order.Qty >= 100 && order.Venue != "DARK" {
			l.kept = append(l.kept, i)
			l.want[i] = row{order.ID, order.TS, order.Symbol, strings.ToLower(order.Side), order.Qty * order.Price, order.Trader.Desk}
		}
	}
	if len(l.kept) == 0 {
		return nil, fmt.Errorf("none of the %d orders passes the filter; use more", rows)
	}
	return l, nil
}

// check returns the order that each output came from.
func (l *load) check(outputs [][]byte) (from []int, err error) {
	if len(outputs) != len(l.kept) {
		return nil, fmt.Errorf("%d messages came out, not %d", len(outputs), len(l.kept))
	}
	seen := make([]bool, len(l.messages))
	for _, output := range outputs {
		var got row
		if err := json.Unmarshal(output, &got); err != nil {
			return nil, fmt.Errorf("output %s: %w", output, err)
		}
		switch i := int(got.ID - 1); {
		case i < 0 || i >= len(seen) || seen[i] || l.want[i].ID == 0:
			return nil, fmt.Errorf("output %s is a repeat, or should not be there", output)
		case l.verbatim && !bytes.Equal(output, l.messages[i]), !l.verbatim && !got.equal(l.want[i]):
			return nil, fmt.Errorf("output %s is wrong for %s", output, l.messages[i])
		default:
			seen[i], from = true, append(from, i)
		}
	}
	return from, nil
}
