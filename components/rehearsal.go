package components

import (
	"context"

	"github.com/apache/arrow/go/v15/arrow"
)

// The abilities below let `jobrun bench` measure a job without touching anything outside it. Each is
// used after Plan. A source or sink that has none of them is never opened: its work goes unmeasured.

// Rehearser is a sink that can stage batches without its destination.
type Rehearser interface {
	// Rehearse takes the place of Open. Stage and Close follow as usual.
	Rehearse(ctx context.Context, run *Run) (Rehearsal, error)
}

// Rehearsal says what is done with staged batches. The zero value drops them.
type Rehearsal struct {
	// Commits says that each Commit is harmless, and is to be called without a connection.
	Commits bool
	// Finish, if set, is called after the last batch.
	Finish func(ctx context.Context) error
}

// Rereader is a source that can be read to its end again and again, and leave no trace.
type Rereader interface {
	// Reread makes it so, or returns false. A source that has no end of its own gives this many rows.
	Reread(rows int64) bool
}

// Imitator is a source that can decode messages which never came from its server.
type Imitator interface {
	// Imitate returns false if rows cannot be spelled as this source reads them. The plan is a copy.
	Imitate(p *Plan) (Imitation, bool)
}

// Imitation makes and decodes a source's messages.
type Imitation struct {
	// Columns are those that a message holds, and Encoder spells them.
	Columns *arrow.Schema
	Encoder Encoder
	// Chunk is Read, once these messages have arrived. First is the number of the first one, from 1.
	Chunk func(first int64, bodies [][]byte) Chunk
}

// Imitate returns an imitation for messages that are read in this format.
func (f *Format) Imitate(p *Plan, columns *arrow.Schema, chunk func(first int64, bodies [][]byte) Chunk) (Imitation, bool) {
	p.Input = columns
	encoder := f.PlanEncoder(p)
	return Imitation{columns, encoder, chunk}, encoder != nil
}
