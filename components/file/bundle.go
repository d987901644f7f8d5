package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jobrun/jobrun/components"
)

// Read implements [components.Source]. The format decides the size of a chunk, because
// a position in a file must mean the same in every run.
func (in *Input) Read(ctx context.Context, _ components.Limit) (components.Chunk, error) {
	if ctx.Err() != nil {
		return components.Chunk{}, context.Cause(ctx)
	}
	defer in.ahead.pace(time.Now())
	var b bundle
	for in.current == nil {
		if err := in.openNext(ctx); err != nil {
			return components.Chunk{}, err
		}
	}
	err := in.readBlock(ctx, &b)
	for err == nil && in.takesNextFile(&b) {
		if err = in.openNext(ctx); err == nil && in.current != nil {
			err = in.readBlock(ctx, &b)
		}
	}
	chunk := components.Chunk{
		Messages: len(b.parts),
		Bytes:    b.bytes,
		Decode:   func(out *components.Output) error { return in.decode(b.parts, out) },
		Done:     func() error { return in.confirm(&b) },
	}
	if in.Watch && len(b.ended) > 0 {
		chunk.Ack = func(context.Context) error { return in.progress.retire([]candidate{b.ended[0].candidate}) }
	}
	return chunk, err
}

// bundle is what one chunk holds: a block of a large file, or several small files.
type bundle struct {
	parts []part
	// ended has the files of which no block is left.
	ended []*reading
	bytes int64
}

func (in *Input) takesNextFile(b *bundle) bool {
	const mostFiles, mostBytes = 64, 384 << 10
	if in.Watch || in.current != nil || len(in.queue) == 0 || len(b.ended) == mostFiles {
		return false
	}
	next := in.queue[0]
	format, _ := in.formatOf(next.path())
	if compressed(format) {
		const usualRatio = 4
		return next.regular && usualRatio*(b.bytes+next.Size) <= mostBytes
	}
	// Parquet files would all be open at once.
	return next.regular && b.bytes+next.Size <= mostBytes && format.Type != "parquet"
}

// readBlock adds the next block of the current file, or its end, or both.
func (in *Input) readBlock(ctx context.Context, b *bundle) error {
	in.unpackAhead()
	file := in.current
	switch block, err := file.next(ctx); {
	case err == nil:
		b.parts, b.bytes = append(b.parts, part{file, block, file.blocks}), b.bytes+file.newBytes()
		if in.Watch || !file.endsHere() {
			return nil
		}
	case errors.Is(err, io.EOF):
	case ctx.Err() != nil:
		return err
	default:
		return fmt.Errorf("%s: %w", file.name, err)
	}
	in.current = nil
	b.ended, b.bytes = append(b.ended, file), b.bytes+max(0, max(file.read.Load(), file.Size)-file.reported)
	if file.readsLate {
		in.draining.Store(file, nil)
	} else {
		file.close()
	}
	return in.checkUnchanged(file)
}

func (in *Input) checkUnchanged(file *reading) error {
	if in.incremental() && !in.Watch && !file.sameContent() {
		return fmt.Errorf("%s changed while it was being read; if it is written slowly, raise settle", file.name)
	}
	return nil
}

// confirm is called once the outputs have the bundle's rows.
func (in *Input) confirm(b *bundle) error {
	for _, p := range b.parts {
		if p.block.Release(); in.Watch {
			in.progress.mark(p.file.candidate, p.number)
		}
	}
	for _, file := range b.ended {
		file.close()
		in.draining.Delete(file)
		if err := file.allRejected(); err != nil {
			return err
		}
		if in.progress != nil {
			in.progress.finish(file.candidate)
		}
	}
	return nil
}
