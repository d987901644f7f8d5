// Package dryrun has the abilities that let `jobrun bench` measure a job without touching anything
// outside it. Each is used after Plan. A source or sink that has none of them is never opened, and its
// work goes unmeasured.
package dryrun

import (
	"context"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

// Sink is a sink that can stage batches without its destination.
type Sink interface {
	// OpenDry takes the place of Open. Stage and Close follow as usual.
	OpenDry(ctx context.Context, run *components.Run) (Mode, error)
}

// Mode says what is done with staged batches. The zero value drops them.
type Mode struct {
	// Commits says that each Commit is harmless, and is to be called without a connection.
	Commits bool
	// Finish, if set, is called after the last batch.
	Finish func(ctx context.Context) error
}

// Asker is a transform that asks a server about each row. Its methods return stand-ins that send nothing.
// They serve `jobrun preview` and `jobrun test` too.
type Asker interface {
	// Unanswered leaves the columns of the reply null.
	Unanswered() components.Transform
	// Answered gives the requests these replies in turn. Each is a row as JSON, or null for a timeout.
	Answered(replies [][]byte) components.Transform
}

// Rereader is a source that can be read to its end again and again, and leave no trace.
type Rereader interface {
	// Reread makes it so, or returns false. A source that has no end of its own gives this many rows.
	Reread(rows int64) bool
}

// Simulator is a source that can decode messages which never came from its server.
type Simulator interface {
	// Simulate returns false if rows cannot be spelled as this source reads them. The plan is a copy.
	Simulate(p *components.Plan) (Simulation, bool)
}

// Simulation makes and decodes a source's messages.
type Simulation struct {
	// Columns are those that a message holds, and Encoder spells them.
	Columns *arrow.Schema
	Encoder components.Encoder
	Chunk   ChunkFunc
}

// ChunkFunc is a source's Read, once these messages have arrived. First is the number of the first one, from 1.
type ChunkFunc func(first int64, bodies [][]byte) components.Chunk

// InFormat returns the simulation of messages that are read in a format.
func InFormat(p *components.Plan, format *components.Format, columns *arrow.Schema, chunk ChunkFunc) (Simulation, bool) {
	p.Input = columns
	encoder := format.PlanEncoder(p)
	return Simulation{columns, encoder, chunk}, encoder != nil
}
