package file

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/store"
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
	err := in.readCurrent(ctx, &b)
	for err == nil && in.takesNextFile(&b) {
		err = in.openNext(ctx)
		if err == nil && in.current != nil {
			err = in.readCurrent(ctx, &b)
		}
	}
	if in.Watch && len(b.parts)+len(b.ended) == 0 {
		return in.passOver()
	}
	chunk := components.Chunk{
		Messages: len(b.parts),
		Bytes:    b.bytes,
		Decode:   func(out *components.Output) error { return in.decode(b.parts, out) },
		Done:     func() error { return in.confirm(&b) },
	}
	if in.Watch && len(b.ended) > 0 {
		chunk.Ack = func(context.Context) error { return in.progress.retire(len(b.ended)) }
	}
	return chunk, err
}

// bundle is what one chunk holds: a block of a large file, or several small files.
type bundle struct {
	parts []part
	// ended has the files of which no block is left.
	ended []*reading
	bytes int64
	// weight is about what the batch will hold beyond the text of its values.
	weight int
}

func (in *Input) takesNextFile(b *bundle) bool {
	const mostFiles, mostBytes = 64, 384 << 10
	if in.current != nil || len(in.queue) == 0 || len(b.ended) == mostFiles || b.weight >= codec.BatchBytes {
		return false
	}
	next := in.queue[0]
	format, err := in.formatOf(next.path())
	if err != nil || !next.regular {
		return false
	}
	if format.wrapped {
		const usualRatio = 4
		return usualRatio*(b.bytes+next.Size) <= mostBytes
	}
	// Files that need random access would all be open at once.
	return b.bytes+next.Size <= mostBytes && !format.traits.RandomAccess
}

// readCurrent is readBlock, but a watch first screens the file, and keeps its fault until the files before it are handed over.
func (in *Input) readCurrent(ctx context.Context, b *bundle) error {
	if !in.Watch {
		return in.readBlock(ctx, b)
	}
	if in.current.fault == nil && in.screening != nil {
		in.current.fault = in.screenSome()
	}
	if file := in.current; file.fault == nil && in.screening == nil {
		file.fault = in.readBlock(ctx, b)
	}
	return nil
}

// readBlock adds the next block of the current file, or its end, or both.
func (in *Input) readBlock(ctx context.Context, b *bundle) error {
	in.unpackAhead()
	file := in.current
	switch p, err := file.next(ctx); {
	case err == nil:
		b.parts, b.bytes, b.weight = append(b.parts, p), b.bytes+file.newBytes(), b.weight+p.weight
		if !file.endsHere() {
			return nil
		}
	case errors.Is(err, io.EOF):
	case ctx.Err() != nil:
		return err
	default:
		return file.explain(err)
	}
	in.current = nil
	b.ended, b.bytes = append(b.ended, file), b.bytes+max(0, max(file.read.Load(), file.Size)-file.reported)
	if file.format.traits.RandomAccess { // its blocks read from the file when they are decoded
		in.draining.Store(file, nil)
	} else {
		file.close()
	}
	if !in.incremental() || in.Watch {
		return nil
	}
	if same, err := file.hasSameContent(in.store); !same {
		return file.explain(cmp.Or(store.UnlessMissing(err), store.ErrChanged))
	}
	return nil
}

// confirm is called once the outputs have the bundle's rows.
func (in *Input) confirm(b *bundle) error {
	for _, p := range b.parts {
		p.block.Release()
	}
	for _, file := range b.ended {
		if _, open := in.draining.LoadAndDelete(file); open && !in.Watch {
			if err := file.checkUnwritten(); err != nil {
				return file.explain(err)
			}
		}
		file.close()
		if err := file.allRejected(); err != nil {
			return err
		}
		if in.progress != nil {
			in.progress.finish(file.candidate)
		}
	}
	if n := len(b.parts); in.Watch && n > 0 && !slices.Contains(b.ended, b.parts[n-1].file) {
		in.progress.mark(b.parts[n-1].file.candidate, b.parts[n-1].end)
	}
	return nil
}
