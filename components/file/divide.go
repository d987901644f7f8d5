package file

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/store"
)

// stretch is a run of blocks of one file. A share is a list of them.
type stretch struct {
	File candidate
	// Number is the file's place in the input.
	Number int
	// The stretch follows From blocks and ends with block To, or with the file if that is zero.
	From, To int
	// Start and End are the same places in bytes. In Parquet they are estimates.
	Start, End int64
	// Mark lets a splitter begin at Start. Without it, the blocks before are passed over.
	Mark *codec.Mark
}

// CanDivide implements [distribute.Divider].
func (in *Input) CanDivide() error {
	if slices.Contains(in.Path, standard) {
		return errors.New("other machines cannot read this one's standard input; write it to a file that all can see")
	}
	return nil
}

// Divide implements [distribute.Divider]. Small files share a share, and large ones are cut where their format allows.
func (in *Input) Divide(ctx context.Context, size int64) (shares [][]byte, err error) {
	// Opening a file takes about as long as reading this much.
	const leastSize = 32 << 10
	var groups [][]stretch
	var filled int64
	for len(in.queue) > 0 {
		if err := errors.Join(ctx.Err(), in.openNext(ctx)); err != nil {
			return nil, err
		}
		file := in.current
		in.current = nil
		if file == nil {
			continue
		}
		stretches, err := file.divide(ctx, len(in.divided), size)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.name, err)
		}
		in.divided = append(in.divided, file)
		for _, s := range stretches {
			bytes := max(s.End-s.Start, leastSize)
			filled += bytes
			if groups == nil || filled > size {
				groups, filled = append(groups, nil), bytes
			}
			groups[len(groups)-1] = append(groups[len(groups)-1], s)
		}
	}
	shares = make([][]byte, len(groups))
	for i := 0; i < len(groups) && err == nil; i++ {
		shares[i], err = json.Marshal(groups[i])
	}
	return shares, err
}

// divide runs the file's splitter without decoding. Only that can tell a line break in quotes
// from the end of a record, and it gives the true line numbers.
func (r *reading) divide(ctx context.Context, number int, size int64) ([]stretch, error) {
	if !r.regular {
		return nil, errors.New("it is not a regular file, so other machines cannot read it")
	}
	stretches := []stretch{{File: r.candidate, Number: number, End: r.Size}}
	if r.Size <= size {
		return stretches, nil
	}
	size = r.Size / ((r.Size + size - 1) / size) // so that the last one is not tiny
	defer func() { r.close(); r.splitter, r.file = nil, nil }()
	if err := r.open(); err != nil {
		return nil, err
	}
	resumer, resumes := r.splitter.(codec.Resumer)
	if !r.format.traits.RandomAccess && (!resumes || r.format.wrapped || r.in.charset != nil || r.isUTF16()) {
		return stretches, nil
	}
	for ctx.Err() == nil {
		p, err := r.split()
		if errors.Is(err, io.EOF) {
			return stretches, nil
		} else if err != nil {
			return nil, err
		}
		p.block.Release()
		if p.end.Records > 0 {
			continue
		}
		next := stretch{File: r.candidate, Number: number, From: r.Blocks, Start: r.read.Load(), End: r.Size}
		if resumes {
			mark, ok := resumer.Mark()
			next.Mark, next.Start = &mark, next.Start-int64(mark.Ahead)
			if !ok {
				continue
			}
		}
		if last := &stretches[len(stretches)-1]; next.Start-last.Start >= size && next.Start < r.Size {
			last.To, last.End = next.From, next.Start
			stretches = append(stretches, next)
		}
	}
	return nil, context.Cause(ctx)
}

// isUTF16 reports whether toUTF8 would find a byte-order mark that makes it change the text.
func (r *reading) isUTF16() bool {
	var first [1]byte
	_, err := r.file.ReadAt(first[:], 0)
	return err != nil || first[0] >= 0xFE
}

// Rejoin implements [distribute.Divider].
func (in *Input) Rejoin(outcomes [][]byte) error {
	for _, outcome := range outcomes {
		var verdicts map[int]verdict
		if err := json.Unmarshal(outcome, &verdicts); err != nil {
			return err
		}
		for number, v := range verdicts {
			in.divided[number].verdict = in.divided[number].and(v)
		}
	}
	for _, file := range in.divided {
		if now, err := in.store.Stat(file.path()); err != nil || !now.SameWrite(file.Stamp) {
			return file.explain(store.ErrChanged)
		}
	}
	return in.confirm(&bundle{ended: in.divided})
}

// and adds the verdict on a later stretch.
func (v verdict) and(later verdict) verdict {
	return verdict{v.Good || later.Good, v.Rejected + later.Rejected, cmp.Or(v.FirstReject, later.FirstReject)}
}

// share reads stretches by handing each to the input as its current file.
type share struct {
	*Input
	stretches []stretch
	// verdicts goes by the files' numbers.
	verdicts map[int]verdict
}

// Share implements [distribute.Divider].
func (in *Input) Share(described []byte) (distribute.Share, error) {
	in.OnlyNew, in.MoveTo = false, "" // the process that divided the input keeps track of it
	s := &share{Input: in, verdicts: map[int]verdict{}}
	return s, json.Unmarshal(described, &s.stretches)
}

func (s *share) Open(_ context.Context, run *components.Run) error {
	s.run = run
	s.connect(run)
	return nil
}

func (s *share) Outcome() ([]byte, error) { return json.Marshal(s.verdicts) }

func (s *share) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if len(s.stretches) == 0 {
		return components.Chunk{}, io.EOF
	}
	part := s.stretches[0]
	if s.current == nil {
		part.File.regular = true
		s.current = newReading(s.Input, part.File)
		if err := s.current.openStretch(part); err != nil {
			return components.Chunk{}, fmt.Errorf("%s: %w", s.current.name, err)
		}
	}
	file := s.current
	chunk, err := s.Input.Read(ctx, limit)
	chunk.Bytes = 0
	if err != nil || s.current != nil {
		return chunk, err
	}
	s.stretches, chunk.Bytes = s.stretches[1:], part.End-part.Start
	confirm := chunk.Done
	chunk.Done = func() error {
		_ = confirm() // only all stretches together tell whether the file has no good row
		s.verdicts[part.Number] = s.verdicts[part.Number].and(file.verdict)
		return nil
	}
	return chunk, nil
}

func (r *reading) openStretch(s stretch) error {
	if err := r.open(); err != nil {
		return err
	}
	if !r.opened.SameWrite(r.Stamp) {
		return errors.New("it has changed since the run began")
	}
	bounded := &boundedSplitter{Splitter: r.splitter, file: r, stretch: s, offset: &r.read}
	r.splitter, r.skip = bounded, blockOffset{Blocks: s.From}
	if s.Mark == nil {
		return nil
	}
	r.Blocks, bounded.offset = s.From, new(atomic.Int64)
	bounded.offset.Store(s.Start)
	rest := countingReader{io.NewSectionReader(r.file, s.Start, r.Size-s.Start), bounded.offset}
	return bounded.Splitter.(codec.Resumer).Resume(*s.Mark, fullReader{rest})
}

// boundedSplitter ends with its stretch.
type boundedSplitter struct {
	codec.Splitter
	file *reading
	stretch
	offset *atomic.Int64 // up to which the file has been read
}

func (b *boundedSplitter) Next() (codec.Block, error) {
	if b.To == 0 || b.file.Blocks < b.To {
		return b.Splitter.Next()
	}
	// Rows would be lost or repeated if the next stretch began anywhere else.
	if resumer, ok := b.Splitter.(codec.Resumer); ok {
		if mark, ok := resumer.Mark(); !ok || b.offset.Load()-int64(mark.Ahead) != b.End {
			return nil, errors.New("its records do not end where they did when the run began")
		}
	}
	return nil, io.EOF
}
