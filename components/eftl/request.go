package eftl

import (
	"context"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/request"
	"github.com/jobrun/jobrun/internal/codec/json"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

var (
	_ request.Requester = (*Connection)(nil)
	_ request.Formatter = (*Connection)(nil)
)

// PlanRequests implements [request.Requester].
func (c *Connection) PlanRequests(p *components.Plan, _ *request.Address) request.Protocol {
	request.Allow(p, "eFTL, which goes to the subscribers whose matcher it meets")
	for _, key := range []string{"format", "reply_format"} {
		if p.Given(key) {
			p.Fault(key, "%s is not for eFTL, whose messages have typed fields", key)
		}
	}
	return func(arrow.Record) (request.Send, []schema.RowError) { return sendRequests, nil }
}

// RequestsReach implements [request.Requester].
func (c *Connection) RequestsReach(t *request.Transform, asker, source *components.Plan) bool {
	return (&Output{Connection: c, Selection: t.Selection}).Reaches(asker, source)
}

// PlanEncoder implements [request.Formatter].
func (*Connection) PlanEncoder(p *components.Plan) components.Encoder {
	encoder, err := json.NewEncoder(p.Input, wire.Body)
	if err != nil {
		p.Fault("from", "%w", err)
		return nil
	}
	return encoder
}

// NewDecoder implements [request.Formatter].
func (*Connection) NewDecoder(target components.Target) (components.Decoder, error) {
	if _, err := json.NewEncoder(target.Schema, wire.Body); err != nil { // which refuses the types that eFTL lacks
		return nil, err
	}
	return json.NewDecoder(target, wire.Body)
}

func sendRequests(ctx context.Context, pooled components.Conn, requests []request.Request, to *request.Replies) error {
	conn := pooled.(*wire.Conn)
	requests = slices.DeleteFunc(slices.Clone(requests), func(r request.Request) bool {
		err := checkSize(conn, len(r.Body)+1) // the op of a request has one more digit
		if err != nil {
			to.Add(r.ID, nil, err)
		}
		return err != nil
	})
	return classify(conn.Request(ctx, len(requests), func(i int) (uint64, []byte) { return requests[i].ID, requests[i].Body }, to.Add))
}
