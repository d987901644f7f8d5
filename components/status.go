package components

import (
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/jobrun/jobrun/schema"
)

// StatusPort is the port on which a source tells of its connection.
const StatusPort = "status"

// StatusSchema has the columns of every status port.
var StatusSchema = schema.Of(
	schema.Column("type", schema.String),
	schema.Column("action", schema.String),
	schema.Column("object", schema.String),
	schema.Column("message", schema.String),
	schema.Column("time", schema.Timestamp),
)

// maxStatuses bounds the rows that wait, as they do during an outage. The latest are kept.
const maxStatuses = 1000

// Statuses holds the rows that wait for a source's status port. It is safe for concurrent use.
type Statuses struct {
	mu      sync.Mutex
	waiting []status
}

type status struct {
	level                   slog.Level
	action, object, message string
	time                    time.Time
}

// Add queues a row. An empty text becomes null.
func (q *Statuses) Add(level slog.Level, action, object, message string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting[max(0, len(q.waiting)+1-maxStatuses):], status{level, action, object, message, time.Now()})
}

// Take returns the waiting rows as a chunk, if there are any.
func (q *Statuses) Take() (Chunk, bool) {
	q.mu.Lock()
	statuses := q.waiting
	q.waiting = nil
	q.mu.Unlock()
	if len(statuses) == 0 {
		return Chunk{}, false
	}
	return Chunk{Decode: func(out *Output) error {
		rows := schema.NewRecordBuilder(StatusSchema, len(statuses))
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
		out.EmitTo(StatusPort, Batch{Record: rows.Finish()})
		return nil
	}}, true
}
