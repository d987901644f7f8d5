// Package request is the transform that sends each row as a request and adds the columns of the reply.
//
// The transform encodes, bounds, times and orders the requests, and decodes the replies. A type of connection
// only speaks its protocol, by implementing [Requester].
package request

import (
	"context"
	"reflect"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Requester is a connection that can carry requests.
type Requester interface {
	// PlanRequests checks the address. It calls [Allow] with the settings that the protocol has.
	PlanRequests(p *components.Plan, to *Address) Protocol
	// RequestsReach reports whether a source is sure to receive each request of a transform, whose plan is asker.
	RequestsReach(t *Transform, asker, source *components.Plan) bool
}

// Formatter is a [Requester] whose protocol has a format of its own, which takes the place of the setting.
type Formatter interface {
	PlanEncoder(p *components.Plan) components.Encoder
	NewDecoder(target components.Target) (components.Decoder, error)
}

// Address has the settings that say where a request goes. Its templates are not yet compiled.
type Address struct {
	Subject *components.Template                `yaml:"subject" doc:"NATS: the subject, in which {{EXPR}} fills one token for each row."`
	Queue   *components.Template                `yaml:"queue" doc:"JMS: the queue, which may hold {{EXPR}}."`
	Topic   *components.Template                `yaml:"topic" doc:"JMS: the topic, in place of a queue."`
	Path    *components.Template                `yaml:"path" doc:"HTTP: what follows the connection's url. Each {{EXPR}} is filled in and escaped."`
	Method  string                              `yaml:"method" enum:"GET,POST,PUT,PATCH,DELETE" doc:"HTTP: the method, which is POST by default. GET and DELETE send no body."`
	Headers components.Map[components.Template] `yaml:"headers" doc:"Headers and their templates. A row whose value is null goes without that header."`
	// Text says that the bodies are text.
	Text bool
}

// Allow refuses each setting of [Address] but the given ones, which are those that a protocol has.
func Allow(p *components.Plan, protocol string, keys ...string) {
	for field := range reflect.TypeFor[Address]().Fields() {
		if key := field.Tag.Get("yaml"); key != "" && p.Given(key) && !slices.Contains(keys, key) {
			p.Fault(key, "%s is not for a request over %s", key, protocol)
		}
	}
}

// Protocol fills in the address for each row of a batch, and returns the rows that have none. It runs on all executors at once.
type Protocol func(record arrow.Record) (Send, []schema.RowError)

// Send returns once the server has the requests, and does not wait for their replies. Until the next
// call on that connection, each reply that it receives goes to replies, and so does the refusal of a single request.
// An error is for the connection as a whole, and is marked as passing if it may pass.
type Send func(ctx context.Context, conn components.Conn, requests []Request, replies *Replies) error

// Request is one row on its way to the server.
type Request struct {
	Row int32
	// ID must come back with the reply. No other request of the process has it.
	ID   uint64
	Body []byte
}
