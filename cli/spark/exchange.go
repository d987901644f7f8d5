package spark

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// frameSource stands for the DataFrame. It has the columns of the input that it replaces.
type frameSource struct {
	substitute.Base
	// stream makes outputs keep each batch as they confirm it.
	stream bool
	in     io.Reader
	out    io.Writer

	target components.Target
	batch  components.Splitter
	// next is the read under way, which goes on when a caller stops waiting.
	next chan frame
}

type frame struct {
	content []byte
	err     error
}

func (s *frameSource) Plan(p *components.Plan) {
	p.Ports = s.Ports
	main := slices.IndexFunc(s.Ports, func(port components.Port) bool { return port.Name == components.MainPort })
	s.target = components.Target{Schema: s.Ports[main].Schema, Zone: p.Job.Zone}
}

func (s *frameSource) Delivers() components.Delivers {
	if s.stream {
		return components.Delivers{Guarantee: components.AtMostOnce, NoRawData: true}
	}
	return components.Delivers{Guarantee: components.Ends, NoRawData: true}
}

func (s *frameSource) Read(ctx context.Context, _ components.Limit) (components.Chunk, error) {
	if s.batch == nil {
		if err := s.awaitBatch(ctx); err != nil {
			return components.Chunk{}, err
		}
	}
	block, err := s.batch.Next()
	if errors.Is(err, io.EOF) {
		s.batch = nil
		return components.Chunk{
			Decode: func(*components.Output) error { return nil },
			Done:   func() error { return writeFrame(s.out, tagConfirmed, nil) },
		}, nil
	}
	return components.Chunk{Messages: 1, Decode: func(out *components.Output) error {
		decoded, err := block.Decode()
		if err != nil {
			return err
		}
		origin := new(madeBy("Spark"))
		out.Emit(components.Batch{Record: decoded.Record, Origin: origin, Units: decoded.Units})
		out.Reject(components.Batch{Origin: origin}, decoded.Rejects...)
		return nil
	}}, err
}

func (s *frameSource) awaitBatch(ctx context.Context) (err error) {
	if s.next == nil {
		s.next = make(chan frame, 1)
		go func(next chan<- frame) {
			_, content, err := readFrame(s.in, nil)
			next <- frame{content, err}
		}(s.next)
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case f := <-s.next:
		s.next = nil
		if f.err != nil {
			return f.err
		}
		if err := s.checkColumns(f.content); err != nil {
			return err
		}
		s.batch, err = ipc.NewSplitter(bytes.NewReader(f.content), s.target)
		return err
	}
}

// checkColumns keeps a column that the DataFrame lacks from passing as nulls.
func (s *frameSource) checkColumns(batch []byte) error {
	reader, err := ipc.NewReader(bytes.NewReader(batch))
	if err != nil {
		return err
	}
	defer reader.Release()
	given := reader.Schema().Fields()
	for _, field := range s.target.Schema.Fields() {
		if _, err := schema.Find(given, field.Name); err != nil {
			return fmt.Errorf("the DataFrame lacks a column of the schema: %w", err)
		}
	}
	return nil
}

// frameSink gives rows back to Spark. Its commits come before the batch is confirmed, and the next is not sent until then.
type frameSink struct {
	substitute.Base
	columns *arrow.Schema
	out     io.Writer
}

func (s *frameSink) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	var content bytes.Buffer
	stream := ipc.NewWriter(&content, s.columns)
	err := errors.Join(stream.Write(batch.Record), stream.Close())
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		return writeFrame(s.out, tagRows, content.Bytes())
	}}, err
}

// rejectSink takes the rejects that nothing else does. A worker has no lasting place to set them aside.
type rejectSink struct {
	substitute.Base
	skip bool
}

func (s rejectSink) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	if s.skip {
		return components.Delivery{}, nil
	}
	reason := schema.TextsOf(batch.Record.Column(1)).At(0)
	return components.Delivery{}, fmt.Errorf("%s (to go on without bad rows, link an output to the reject port, or pass skip_rejects=True)", reason)
}
