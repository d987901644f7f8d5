package natsload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/internal/codec"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/schema"
)

const (
	arrowRows = 4096 // in a message
	// arrowMessages are sent over and over, so that millions of rows need little memory.
	arrowMessages = 32
	arrowUnderWay = 8
)

// driveArrow rounds the rows up to whole messages, and wants them back in order.
func (r *rig) driveArrow(ctx context.Context, nc *nats.Conn) error {
	if r.Verbatim {
		return errors.New("this workload has no relay")
	}
	count := (r.Rows + arrowRows - 1) / arrowRows
	distinct := min(count, arrowMessages)
	r.result.Rows, r.result.Ordered = count*arrowRows, true
	l, err := newLoad(distinct*arrowRows, false)
	if err != nil {
		return err
	}
	var messages codec.Messages
	for generator := orders.New(1); len(messages.Ends) < distinct; {
		record := generator.Record(arrowRows)
		encoder, err := arrowcodec.NewEncoder(record.Schema())
		if err != nil {
			return err
		}
		encoder.Encode(record, &messages)
	}
	keptBefore := func(message int) int {
		rest, _ := slices.BinarySearch(l.kept, message%distinct*arrowRows)
		return message/distinct*len(l.kept) + rest
	}
	columns, err := schema.Parse("{id: long, ts: timestamp, symbol: string, side: string, notional: double, desk: string}")
	if err != nil {
		return err
	}
	decoder, err := arrowcodec.NewDecoder(codec.Target{Schema: columns, Zone: time.UTC})
	if err != nil {
		return err
	}
	decode := func(body []byte) arrow.Record { return decoder.Decode([][]byte{body}).Record }
	out := &receiver{rowsIn: func(body []byte) int { return int(decode(body).NumRows()) }}
	err = r.exchange(ctx, out, keptBefore(count), func() error {
		for i := range count {
			if _, err := out.awaitRows(ctx, keptBefore(max(i-arrowUnderWay, 0))); err != nil {
				return err
			}
			if err := nc.Publish("in", messages.At(i%distinct)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if out.rows != keptBefore(count) {
		return fmt.Errorf("%d rows came out, not %d", out.rows, keptBefore(count))
	}
	next := 0
	for _, body := range out.bodies {
		for _, got := range rowsOf(decode(body)) {
			if want := l.want[l.kept[next%len(l.kept)]]; !got.equal(want) {
				return fmt.Errorf("row %d is %v, not %v", next, got, want)
			}
			next++
		}
	}
	return nil
}

func rowsOf(record arrow.Record) []row {
	c := record.Columns()
	id, ts, notional := schema.Values[int64](c[0]), schema.Values[int64](c[1]), schema.Values[float64](c[4])
	symbol, side, desk := schema.TextsOf(c[2]), schema.TextsOf(c[3]), schema.TextsOf(c[5])
	rows := make([]row, record.NumRows())
	for i := range rows {
		rows[i] = row{id[i], time.UnixMicro(ts[i]), string(symbol.At(i)), string(side.At(i)), notional[i], string(desk.At(i))}
	}
	return rows
}
