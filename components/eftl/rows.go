package eftl

import (
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec/json"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

// rowMaker turns events into rows.
type rowMaker struct {
	// fixed has further metadata items, which are the same for every message.
	fixed map[string]string
	// slots, if not nil, has room for as many chunks as may be decoded at once.
	slots chan struct{}
	// jobID, if set, fills a last column of withJobID.
	jobID     *components.Expr
	withJobID *arrow.Schema

	columns  *arrow.Schema
	target   components.Target // has no schema if the decoder is not the codec's
	decoder  components.Decoder
	metadata *components.Metadata[*wire.Event]
}

func (r *rowMaker) plan(p *components.Plan, in *components.Input, builtIn *arrow.Schema) {
	target := in.Target(p)
	var err error
	switch {
	case builtIn != nil:
		// The built-in formats' fields start with an underscore, which their columns leave out.
		fields := builtIn.Fields()
		for i := range fields {
			fields[i].Name = strings.TrimPrefix(fields[i].Name, "_")
		}
		in.Schema, target.Schema, target.SetNull = schema.Of(fields...), builtIn, false
		r.decoder, err = json.NewDecoder(target, wire.Body)
	case in.Schema == nil:
		in.Schema = payloadSchema
		r.decoder, err = newPayloadDecoder()
	default:
		r.target = target
		r.decoder, err = new(Connection).NewDecoder(target)
	}
	if err != nil {
		p.Fault("schema", "%w", err)
	}
	r.columns, r.metadata = in.Schema, components.PlanMetadata(p, in, r.item)
}

func (r *rowMaker) prune(used *schema.Used) {
	if r.target.Schema == nil {
		return
	}
	r.target.Used = used
	if r.jobID != nil {
		r.target.Used = used.Union(r.jobID.Uses())
	}
	if pruned, err := json.NewDecoder(r.target, wire.Body); err == nil {
		r.decoder = pruned
	}
}

type item = components.Item[*wire.Event]

func (r *rowMaker) item(name string) (item, error) {
	items := map[string]item{
		"subscription":   textItem(func(e *wire.Event) string { return e.Subscription.ID }),
		"durable":        textItem(func(e *wire.Event) string { return e.Subscription.Durable }),
		"reply":          textItem(func(e *wire.Event) string { return e.Reply }),
		"sequence":       numberItem(func(e *wire.Event) int64 { return e.Seq }),
		"store_id":       numberItem(func(e *wire.Event) int64 { return e.StoreID }),
		"delivery_count": numberItem(func(e *wire.Event) int64 { return e.Deliveries }),
	}
	for key, value := range r.fixed {
		items[key] = textItem(func(*wire.Event) string { return value })
	}
	found, known := items[name]
	if !known {
		return found, schema.Unknown("metadata item", name, slices.Sorted(maps.Keys(items)))
	}
	return found, nil
}

func textItem(get func(*wire.Event) string) item {
	return item{Type: schema.String, Append: func(column *schema.Builder, event *wire.Event) {
		if text := get(event); text != "" {
			column.AppendString(text)
		} else {
			column.AppendNull()
		}
	}}
}

func numberItem(get func(*wire.Event) int64) item {
	return item{Type: schema.Long, Append: func(column *schema.Builder, event *wire.Event) {
		if number := get(event); number != 0 {
			column.Int64s = append(column.Int64s, number)
		} else {
			column.AppendNull()
		}
	}}
}

// decode emits a row or a reject for each event.
func (r *rowMaker) decode(from *origin, out *components.Output) {
	if r.slots != nil {
		r.slots <- struct{}{}
		defer func() { <-r.slots }()
	}
	bodies := make([][]byte, len(from.events))
	for i := range bodies {
		// The codec would take an array for any number of rows, and it is no eFTL message.
		if body := from.events[i].Body; len(body) > 0 && body[0] != '[' {
			bodies[i] = body
		}
	}
	decoded := r.decoder.Decode(bodies)
	if record := decoded.Record; r.target.Schema == nil {
		decoded.Record = array.NewRecord(r.columns, record.Columns(), record.NumRows())
		record.Release()
	}
	for _, bad := range decoded.Rejects {
		from.confirm(bad.Row)
	}
	r.metadata.Emit(out, decoded, from, func(i int) *wire.Event { return &from.events[i] })
	if r.jobID != nil {
		emitted := &out.Batches[len(out.Batches)-1].Batch
		*emitted = r.addJobID(*emitted, from, out)
	}
}

// addJobID takes over the batch's record.
func (r *rowMaker) addJobID(batch components.Batch, from *origin, out *components.Output) components.Batch {
	defer batch.Record.Release()
	ids, failed := r.jobID.Eval(batch.Record)
	batch = batch.With(array.NewRecord(r.withJobID, append(slices.Clone(batch.Record.Columns()), ids), batch.Record.NumRows()))
	if len(failed) == 0 {
		return batch
	}
	defer batch.Record.Release()
	for _, bad := range failed {
		unit := batch.Unit(bad.Row)
		from.confirm(unit)
		out.Reject(components.Batch{Origin: from}, schema.RowError{Row: unit, Err: bad.Err})
	}
	return batch.Take(schema.Without(batch.Len(), failed), nil)
}

// origin describes the events of one chunk.
type origin struct {
	events []wire.Event
	// confirmed says which events passed a confirm, or were rejected as they were decoded. It is nil unless ack_mode is explicit.
	confirmed []atomic.Bool
}

func (o *origin) Place(unit int) string {
	event := o.events[unit]
	if event.StoreID != 0 {
		return "durable " + event.Subscription.Durable + ", stored message " + strconv.FormatInt(event.StoreID, 10)
	}
	return "subscription " + event.Subscription.ID + ", message " + strconv.FormatInt(event.Seq, 10)
}

func (o *origin) Data(unit int) []byte {
	if body := o.events[unit].Body; body != nil {
		return body
	}
	return []byte{}
}

// AppendID adds a checksum to the store's id, since nothing says that a store
// that was reset will not use an id again, and a sink drops what it takes for a repeat.
func (o *origin) AppendID(dst []byte, unit int) []byte {
	event := &o.events[unit]
	if event.StoreID == 0 || !event.Subscription.Redelivers() {
		return dst
	}
	dst = append(strconv.AppendInt(dst, event.StoreID, 10), '-')
	sum := crc32.Update(crc32.ChecksumIEEE([]byte(event.Subscription.Durable)), crc32.IEEETable, event.Body)
	return strconv.AppendUint(dst, uint64(sum), 36)
}
