package eftl

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// FTLInput subscribes to FTL messages through an eFTL channel.
type FTLInput struct {
	Input
	MessageFormat  string           `yaml:"message_format" enum:"custom,opaque,keyed_opaque,predefined" default:"custom" doc:"With custom the columns are those of schema, and with predefined those of format_name. With opaque there is one column, data, and keyed_opaque has key before it."`
	FormatName     string           `yaml:"format_name" doc:"The entry under schemas that lists the format's fields, unless schema is given. Also a metadata item."`
	SubscriberName string           `yaml:"subscriber_name" doc:"Sent as the durable's name if durable is left out, and as the client id if the connection has none. Also a metadata item."`
	AckMode        string           `yaml:"ack_mode" enum:"auto,explicit" default:"auto" doc:"Either way a message is acknowledged after the sinks confirm. With explicit, one that reaches no confirm component is stored as a reject first."`
	QueueSize      int              `yaml:"queue_size" default:"-1" min:"0" unlimited:"true" doc:"How many messages may wait to be processed. With 0 or -1 none is discarded, and a slow job holds the server back."`
	Overflow       string           `yaml:"overflow" enum:"discard_none,discard_new,discard_old" default:"discard_none" doc:"What a full queue does: hold the server back, or discard the newest or oldest message. Discards are counted as dropped."`
	FlowLimit      int              `yaml:"flow_limit" min:"0" doc:"The most messages in process at once, from leaving the queue until they are acknowledged. Zero is no limit."`
	Dispatchers    int              `yaml:"dispatchers" min:"1" doc:"The most batches that are decoded at once. The default is one for each executor."`
	Workers        int              `yaml:"workers" min:"1" doc:"The most batches in process at once, from leaving the queue until they are acknowledged."`
	SequenceKey    *components.Expr `yaml:"sequence_key" doc:"Rows keep their order only where this is equal, so that different keys are delivered side by side."`
	JobID          *components.Expr `yaml:"job_id" doc:"Fills a further column, job_id, by which a message can be traced through outputs and rejects."`
	RetryDuration  *time.Duration   `yaml:"retry_duration" min:"0s" unlimited:"true" doc:"How long to retry when the server or its store is unavailable: 0s for not at all, -1 for ever. Left out, the connection's policy applies."`
}

const jobIDColumn = "job_id"

// Plan implements components.Component.
func (f *FTLInput) Plan(p *components.Plan) {
	if !f.previewing {
		f.Durable = cmp.Or(f.Durable, f.SubscriberName)
	}
	f.defaultID, f.explicit = f.SubscriberName, f.AckMode == "explicit"
	f.rows.fixed = map[string]string{"format_name": f.FormatName, "subscriber_name": f.SubscriberName}
	f.plan(p, f.planFormat(p))
	f.planQueue(p)

	columns := f.rows.metadata.Schema
	if f.JobID != nil && columns.HasField(jobIDColumn) {
		p.Fault("job_id", "job_id adds a column of that name, and the rows have one already")
	} else if f.JobID != nil && f.JobID.Compile(p, columns) {
		columns = schema.Of(append(columns.Fields(), schema.Column(jobIDColumn, f.JobID.Type()))...)
		f.rows.jobID, f.rows.withJobID = f.JobID, columns
		p.Ports[slices.IndexFunc(p.Ports, func(port components.Port) bool { return port.Name == components.MainPort })].Schema = columns
	}
	if f.SequenceKey != nil {
		f.SequenceKey.Compile(p, columns)
	}
	if f.RetryDuration != nil {
		p.Retry = cmp.Or(f.Connection.retry(), new(components.Retry))
		p.Retry.For, p.Retry.Attempts = *f.RetryDuration, 0
		if *f.RetryDuration == 0 {
			p.Retry.Attempts = 1
		}
	}
}

// planFormat finds the schema. For a built-in format it returns the fields.
func (f *FTLInput) planFormat(p *components.Plan) *arrow.Schema {
	if f.MessageFormat == "opaque" || f.MessageFormat == "keyed_opaque" {
		if f.Schema != nil {
			p.Fault("schema", "the format %s has its own columns; to read fields from data, follow this input with a parse", f.MessageFormat)
		}
		fields := []arrow.Field{{Name: "_key", Type: schema.String}, {Name: "_data", Type: schema.Bytes}}
		if f.MessageFormat == "opaque" {
			fields = fields[1:]
		}
		return schema.Of(fields...)
	}
	if f.MessageFormat == "predefined" && f.FormatName == "" {
		p.Fault("message_format", "a predefined format needs format_name")
	}
	if f.Schema == nil && f.FormatName != "" {
		f.Schema = p.Job.Schemas[f.FormatName]
		if f.Schema == nil {
			p.Fault("format_name", "%w; eFTL cannot read the realm's formats, so list the fields under schemas or in schema",
				schema.Unknown("schema", f.FormatName, slices.Sorted(maps.Keys(p.Job.Schemas))))
		}
	}
	return nil
}

func (f *FTLInput) planQueue(p *components.Plan) {
	m := &f.mailbox
	m.flowLimit, m.maxBatches = f.FlowLimit, f.Workers
	if f.QueueSize > 0 {
		m.capacity, m.overflow = f.QueueSize, f.Overflow
	} else if f.Overflow != discardNone {
		p.Fault("overflow", "%s needs a queue_size above zero", f.Overflow)
	}
	if m.overflow != discardNone && !p.Given("max_pending_acks") {
		// The queue can overflow only if the server sends more than it and the job hold.
		f.MaxPendingAcks += f.QueueSize + f.FlowLimit
	}
	if f.Dispatchers > 0 {
		f.rows.slots = make(chan struct{}, f.Dispatchers)
	}
}

// CrossCheck also refuses explicit acknowledgement with nothing to give it.
func (f *FTLInput) CrossCheck(p *components.Plan, all []*components.Plan) {
	f.Input.CrossCheck(p, all)
	if f.explicit && !slices.ContainsFunc(all, func(other *components.Plan) bool {
		_, confirms := other.Component.(*Confirm)
		return confirms && slices.Contains(other.Sources, p.Name)
	}) {
		p.Fault("ack_mode", "explicit needs a confirm component that this input's rows reach; without one every message would be a reject")
	}
}
