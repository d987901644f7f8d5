package executor

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/pool"
)

// piece is a staged batch on its way into a sink.
type piece struct {
	components.Delivery
	task *task
	node *node
	rows int
	lane int
	out  components.Output

	// sentAhead is closed when an early Send is over. If that went well, it left its connection in held.
	sentAhead chan struct{}
	held      *lease
	confirmed bool
}

func (t *task) stageDeliveries(n *node, batch components.Batch) error {
	v := &t.visits[n.index]
	v.sent.follow(&batch)
	for lane, part := range n.lanes.split(t, batch) {
		p := &piece{task: t, node: n, rows: part.Len(), lane: lane}
		var err error
		p.Delivery, err = n.sink.Stage(part, &p.out)
		v.pieces = append(v.pieces, p)
		if err != nil {
			return err
		}
		if p.Send != nil && n.server != nil && n.lanes == nil {
			p.sentAhead = make(chan struct{})
			go p.sendAhead(n.server.pools[v.executor])
		}
	}
	return nil
}

// sendAhead runs Send before its turn, if the pool can spare a connection. After a fault it is run again in turn.
func (p *piece) sendAhead(from *pool.Pool[components.Conn]) {
	defer close(p.sentAhead)
	ctx := p.node.run.ctx
	borrowed, err := from.BorrowSpare(ctx)
	if err != nil {
		return
	}
	conn := borrowed.Value()
	if err := p.node.server.exchange(ctx, conn, func(ctx context.Context) error { return p.Send(ctx, conn) }); err != nil {
		borrowed.Destroy()
		if components.IsPassing(err) && ctx.Err() == nil {
			p.node.retrying(err)
		}
		return
	}
	p.held = borrowed
}

// commit has the sink confirm the piece, however many attempts that takes.
func (p *piece) commit() {
	n := p.node
	p.task.do(n, &n.serial, func() error {
		p.awaitSend()
		err := (&backoff{node: n}).retry(n.run.ctx, p.attempt)
		p.confirmed = err == nil
		return err
	})
	p.awaitSend()
	if p.held != nil { // the run has failed
		p.held.Destroy()
	}
}

func (p *piece) awaitSend() {
	if p.sentAhead != nil {
		<-p.sentAhead
	}
}

func (p *piece) attempt() error {
	if err := p.node.run.awaitLease(); err != nil {
		return err
	}
	ctx, server := p.node.run.ctx, p.node.server
	if server == nil || p.node.Traits.HoldsConnection || p.Send == nil && p.Commit == nil {
		return p.deliver(ctx, nil, false)
	}
	borrowed, sent := p.held, p.held != nil
	p.held = nil
	if !sent {
		var err error
		borrowed, err = server.borrow(ctx, p.task.visits[p.node.index].executor)
		if err != nil {
			return err
		}
	}
	conn := borrowed.Value()
	err := server.exchange(ctx, conn, func(ctx context.Context) error { return p.deliver(ctx, conn, sent) })
	giveBack(borrowed, err)
	return err
}

func (p *piece) deliver(ctx context.Context, conn components.Conn, sent bool) error {
	if p.Send != nil && !sent {
		if err := p.Send(ctx, conn); err != nil {
			return err
		}
	}
	if p.Commit == nil {
		return nil
	}
	return p.Commit(ctx, conn, &p.out)
}

// collect passes on the piece's rejects, and counts the rest as confirmed.
func (p *piece) collect() {
	n := p.node
	rejects := uniteRejects(p.out.Rejects)
	p.out.Rejects = rejects
	if p.confirmed {
		confirmed := p.rows - p.out.Duplicates
		n.duplicates.Add(int64(p.out.Duplicates))
		for _, r := range rejects {
			confirmed -= len(r.Rows)
		}
		n.rowsOut.Add(int64(confirmed))
	}
	p.task.do(n, &n.serial, func() error {
		p.task.collect(n, &p.out)
		return nil
	})
}
