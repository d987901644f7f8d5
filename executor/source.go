package executor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components"
)

var errAckAtEnd = errors.New("a source that declares the guarantee Ends cannot acknowledge, since its rows are not yet published; " +
	"declare Acknowledged, or do that work in Publish")

// healthyAfter is how long a new connection must last for its loss to count as a new fault.
const healthyAfter = time.Second

// outcome says how the reading of a source came to its end.
type outcome int

const (
	interrupted  outcome = iota // by a stop or a failure of the run, or it never began
	conditionMet                // that of the source's `stop`
	inputEnded
)

// source reads one input.
type source struct {
	components.Source
	node *node

	// The reading goroutine owns these until it is done.
	isOpen   bool
	openedAt time.Time
	left     int64   // messages until stop.rows
	outcome  outcome // of the first reading, whatever becomes of a table's reloads
	// gaveInput says that the latest reading has had bytes or messages.
	gaveInput bool
	// caughtUp says that the input has had nothing more to give, so all that an earlier run had read has come again.
	caughtUp bool

	// over says that no more chunks will come, and that none is missing.
	over      atomic.Bool
	inFlight  sync.WaitGroup
	listening atomic.Bool
	// busy counts the reasons why a listening source is not idle: it has no slot, or messages are unconfirmed.
	busy      atomic.Int64
	lastEvent atomic.Int64 // as time since the run started
}

// cut reports whether a source that must be read whole was not.
func (s *source) cut() bool { return s.outcome == interrupted && !s.node.streams() }

// drained reports whether a stream has stopped because it had no more to give, or in a job that goes on without it.
func (s *source) drained() bool {
	if !s.node.streams() || !s.over.Load() || s.outcome == interrupted {
		return false
	}
	stop := s.node.Delivers.Stop
	return s.outcome == inputEnded || s.node.run.endless || stop != nil && stop.Rows == 0 && stop.After == 0
}

// idle returns how long the source has waited in vain. A broker may hold messages back
// until earlier ones are acknowledged, so time with any of those in flight does not count.
func (s *source) idle() time.Duration {
	if s.busy.Load() > 0 || !s.listening.Load() {
		return 0
	}
	return time.Since(s.node.run.started) - time.Duration(s.lastEvent.Load())
}

func (s *source) touch() { s.lastEvent.Store(int64(time.Since(s.node.run.started))) }

func (s *source) reopen() error {
	if err := s.node.run.awaitLease(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.node.run.ctx, closeTimeout)
	defer cancel()
	if err := s.close(ctx); err != nil {
		s.node.log.Debug("closing before a new attempt", "error", err)
	}
	s.isOpen = true
	err := s.Open(s.node.run.reading, s.node.env)
	s.openedAt = time.Now()
	return err
}

func (s *source) close(ctx context.Context) error {
	if !s.isOpen {
		return nil
	}
	s.isOpen = false
	return s.Close(ctx)
}

// readAll submits chunks until the input ends, its stop condition is met, or the run stops.
func (s *source) readAll(open bool) (outcome, error) {
	n := s.node
	ctx, stop := context.WithCancel(n.run.reading)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	s.left = math.MaxInt64
	if condition := n.Delivers.Stop; condition != nil {
		if condition.Rows > 0 {
			s.left = condition.Rows
		}
		watcher.Go(func() { s.watch(ctx, stop, condition) })
	}
	retry := backoff{node: n}
	for connect := open; ; connect = true {
		var err error
		if connect {
			// A source that resumes from its position needs all earlier chunks to be settled.
			s.inFlight.Wait()
			err = s.reopen()
		}
		connected := err == nil
		if connected {
			err = s.readChunks(ctx, &retry)
		}
		switch {
		case isEnd(err):
			s.caughtUp = true
			return inputEnded, nil
		case connected && (err == nil || ctx.Err() != nil):
			if s.left > 0 && n.run.reading.Err() != nil {
				return interrupted, s.drain()
			}
			return conditionMet, s.drain()
		}
		if err := retry.wait(ctx, err); err != nil {
			if n.run.reading.Err() != nil {
				return interrupted, nil
			}
			return interrupted, err
		}
	}
}

// isEnd tells the end of input from an error that merely wraps it, such as a cut file.
func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // see above

// watch ends the reading when the input has been idle, or has run, for long enough.
func (s *source) watch(ctx context.Context, stop context.CancelFunc, condition *components.Stop) {
	var after, check <-chan time.Time
	if condition.After > 0 {
		after = time.After(condition.After)
	}
	for {
		if condition.Idle > 0 {
			idle := s.idle()
			if idle >= condition.Idle {
				stop()
				return
			}
			check = time.After(condition.Idle - idle)
		}
		select {
		case <-after:
			stop()
			return
		case <-check:
		case <-ctx.Done():
			return
		}
	}
}

// readChunks returns nil once stop.rows is reached.
func (s *source) readChunks(ctx context.Context, retry *backoff) error {
	s.touch()
	s.node.lastFault.Store(nil)
	s.listening.Store(true)
	defer s.listening.Store(false)
	paced := s.node.pacedRows()
	for s.left > 0 {
		rows := int(min(s.left, int64(cmp.Or(paced, s.node.flow.limit.Rows))))
		chunk, err := s.next(ctx, rows)
		s.caughtUp = s.caughtUp || s.idle() >= healthyAfter
		if retry.failures > 0 && (chunk.Messages > 0 || time.Since(s.openedAt) > healthyAfter) {
			retry.succeeded()
		}
		if err != nil {
			return err
		}
		if chunk.Messages < rows && s.trickles(chunk) && paced == 0 {
			s.submitAndWait(chunk)
		} else {
			s.submitPaced(chunk, paced)
		}
	}
	return nil
}

// trickles reports whether a broker's chunk should be confirmed before the next is read. It is too little
// work to share among executors, so more of its kind would only queue for their commits, and each row
// would wait for all of them. What arrives meanwhile makes one chunk instead.
// A chunk without input, such as a status row, is not waited for: the source would pass for idle.
func (s *source) trickles(chunk components.Chunk) bool {
	n := s.node
	return n.server != nil && n.streams() && !n.flow.overlaps && !n.Delivers.Overflows && hasInput(chunk) && chunk.Messages < 256 && chunk.Bytes < 64<<10
}

// next waits for a slot and then for a chunk. On success the caller holds the slot.
func (s *source) next(ctx context.Context, rows int) (components.Chunk, error) {
	n, f := s.node, s.node.flow
	if ctx.Err() != nil {
		return components.Chunk{}, context.Cause(ctx)
	}
	select {
	case f.slots <- struct{}{}:
	default:
		// Messages may arrive meanwhile, so this wait is no part of being idle.
		n.blocked.start()
		s.busy.Add(1)
		f.slots <- struct{}{}
		s.touch()
		s.busy.Add(-1)
		n.blocked.stop()
	}
	if !n.streams() {
		defer n.serial.start().stop()
	}
	limit := f.limit
	limit.Rows = rows
	var chunk components.Chunk
	err := guard(func() (err error) {
		chunk, err = s.Read(ctx, limit)
		if chunk.Ack != nil && !n.streams() {
			return errAckAtEnd
		}
		return err
	})
	if err != nil {
		<-f.slots
	}
	return chunk, err
}

func (s *source) submit(chunk components.Chunk) { s.node.flow.submit(s.newTask(chunk)) }

func (s *source) submitAndWait(chunk components.Chunk) {
	t := s.newTask(chunk)
	t.awaited = true
	s.node.flow.submit(t)
	defer s.node.blocked.start().stop()
	s.inFlight.Wait()
}

func (s *source) newTask(chunk components.Chunk) *task {
	// Where a broker keeps nothing, an acknowledgement takes nothing away and only lets more messages flow.
	if s.node.run.job.options.Preview && s.node.Delivers.Durable() {
		chunk.Ack = nil
	}
	s.left -= int64(chunk.Messages)
	s.node.bytes.Add(chunk.Bytes)
	s.inFlight.Add(1)
	if hasInput(chunk) {
		s.gaveInput = true
		s.busy.Add(1)
	}
	return &task{source: s.node, chunk: chunk}
}

// settled is called when a chunk has been acknowledged, or abandoned.
func (s *source) settled(chunk components.Chunk) {
	if hasInput(chunk) {
		s.touch()
		s.busy.Add(-1)
	}
	s.inFlight.Done()
}

func hasInput(chunk components.Chunk) bool { return chunk.Messages > 0 || chunk.Bytes > 0 }

// drain takes in what a broker has sent and will not send again.
func (s *source) drain() error {
	drainer, ok := s.Source.(components.Drainer)
	ctx, f := s.node.run.ctx, s.node.flow
	if !ok || ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.node.run.graph.DrainTimeout)
	defer cancel()
	if err := drainer.Drain(ctx); components.IsPassing(err) {
		s.node.log.Warn("the subscription did not end in good order", "error", err)
	} else if err != nil {
		return err
	}
	// Waiting for a slow sink is not the source's fault, so the limit above does not apply to it.
	for {
		rows := int64(f.limit.Rows)
		if s.left > 0 {
			rows = min(rows, s.left)
		}
		switch chunk, err := s.next(s.node.run.ctx, int(rows)); {
		case isEnd(err) || components.IsPassing(err):
			return nil
		case err != nil:
			return err
		case s.left <= 0 && chunk.Messages > 0:
			<-f.slots // past stop.rows
		default:
			s.submit(chunk)
		}
	}
}
