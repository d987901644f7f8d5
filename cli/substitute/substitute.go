// Package substitute has the sources and sinks that commands put in place of a job's own,
// or attach to it. None of them touches anything outside the process.
package substitute

import (
	"context"
	"io"
	"strconv"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// Base is embedded by a component that has nothing to open or close.
type Base struct{ Ports []components.Port }

// Plan declares the ports.
func (b Base) Plan(p *components.Plan) { p.Ports = b.Ports }

// Open does nothing.
func (Base) Open(context.Context, *components.Run) error { return nil }

// Close does nothing.
func (Base) Close(context.Context) error { return nil }

// Empty is a source without rows.
type Empty struct{ Base }

// Delivers implements [components.Source].
func (Empty) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Ends, AllowEmpty: true}
}

// Read implements [components.Source].
func (Empty) Read(context.Context, components.Limit) (components.Chunk, error) {
	return components.Chunk{}, io.EOF
}

// JSONReader decodes rows that are written as JSON.
type JSONReader struct{ components.Reader[message] }

// PlanRows declares the main port, with these columns.
func (r *JSONReader) PlanRows(p *components.Plan, columns *arrow.Schema) {
	newDecoder := func(target components.Target) (components.Decoder, error) {
		return json.NewDecoder(target, json.Options{})
	}
	r.PlanReader(p, &components.Input{Schema: columns}, newDecoder, nil)
}

// Rows returns a chunk of rows. A reject names its row by the noun and a number, which counts from first.
func (r *JSONReader) Rows(noun string, first int64, bodies [][]byte) components.Chunk {
	messages := make([]message, len(bodies))
	for i, body := range bodies {
		messages[i] = message{body, &noun, first + int64(i)}
	}
	return r.Chunk(messages)
}

type message struct {
	body   []byte
	noun   *string
	number int64
}

func (m message) Body() []byte               { return m.body }
func (m message) Place() string              { return *m.noun + " " + strconv.FormatInt(m.number, 10) }
func (m message) AppendID(dst []byte) []byte { return strconv.AppendInt(dst, m.number, 10) }

// Capture is a sink that keeps the first rows it gets.
type Capture struct {
	Base
	Limit int
	// Full, if set, is called once Limit rows are in.
	Full func()

	mu   sync.Mutex
	rows *schema.RecordBuilder
	seen int
}

// Plan implements [components.Component].
func (c *Capture) Plan(p *components.Plan) { c.rows = schema.NewRecordBuilder(p.Input, 0) }

// Stage implements [components.Sink].
func (c *Capture) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for row := range max(0, min(batch.Len(), c.Limit-c.seen)) {
			for i, column := range batch.Record.Columns() {
				c.rows.Columns[i].AppendFrom(column, row)
			}
		}
		before := c.seen
		c.seen += batch.Len()
		if before < c.Limit && c.seen >= c.Limit && c.Full != nil {
			c.Full()
		}
		return nil
	}}, nil
}

// Record returns the rows, once.
func (c *Capture) Record() arrow.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rows.Finish()
}
