package eftl

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

var statusSchema = schema.Of(
	schema.Column("type", schema.String),
	schema.Column("action", schema.String),
	schema.Column("object", schema.String),
	schema.Column("message", schema.String),
	schema.Column("time", schema.Timestamp),
)

// maxStatuses bounds the rows that wait, as they do during an outage. The latest are kept.
const maxStatuses = 1000

type status struct {
	level                   slog.Level
	action, object, message string
	time                    time.Time
}

// report queues a status row and logs it.
func (in *Input) report(level slog.Level, action, object, message string) {
	in.run.Log.Log(context.Background(), level, message, "action", action, "object", object)
	in.queueStatus(level, action, object, message)
}

// reportFault queues a status row with the error's code. It is for the caller to return or log the error.
func (in *Input) reportFault(action string, err error) {
	code := ""
	if fault := new(wire.Error); errors.As(err, &fault) {
		code = strconv.Itoa(fault.Code)
	}
	in.queueStatus(slog.LevelError, action, code, err.Error())
}

// reportLoss tells why a connection ended: a subscription that the server withdrew, or the link itself.
func (in *Input) reportLoss(err error) {
	if fault := new(wire.Error); errors.As(err, &fault) {
		switch fault.Code {
		case wire.CodeSubscribeDisallowed, wire.CodeSubscribeFailed, wire.CodeSubscribeInvalid:
			in.reportFault("Subscribe", err)
		}
	}
	in.reportFault("Disconnect", err)
}

func (in *Input) queueStatus(level slog.Level, action, object, message string) {
	m := &in.mailbox
	m.update(func() {
		m.statuses = append(m.statuses[max(0, len(m.statuses)+1-maxStatuses):], status{level, action, object, message, time.Now()})
	})
}

func (in *Input) takeStatuses() (components.Chunk, bool) {
	m := &in.mailbox
	m.mu.Lock()
	statuses := m.statuses
	m.statuses = nil
	m.mu.Unlock()
	if len(statuses) == 0 {
		return components.Chunk{}, false
	}
	return components.Chunk{Decode: func(out *components.Output) error {
		rows := schema.NewRecordBuilder(statusSchema, len(statuses))
		for _, s := range statuses {
			level := s.level.String()
			for i, text := range []string{level[:1] + strings.ToLower(level[1:]), s.action, s.object, s.message} {
				if text == "" {
					rows.Columns[i].AppendNull()
				} else {
					rows.Columns[i].AppendString(strings.ToValidUTF8(text, "\uFFFD"))
				}
			}
			rows.Columns[4].Int64s = append(rows.Columns[4].Int64s, s.time.UnixMicro())
		}
		out.EmitTo(statusPort, components.Batch{Record: rows.Finish()})
		return nil
	}}, true
}
