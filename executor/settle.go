package executor

import (
	"context"
	"time"

	"github.com/jobrun/jobrun/components"
)

// settleLoop acknowledges finished tasks in order. Those that are ready together share one write to disk.
func (f *flow) settleLoop() {
	spoiled := false // once a task is, no later one may be acknowledged
	var group []*task
	for t := f.settled.take(true); t != nil; t = f.settled.take(true) {
		for group = group[:0]; t != nil; t = f.settled.take(false) {
			group = append(group, t)
			if t.kind == checkpointTask || t.kind == sealTask {
				break
			}
		}
		good := 0
		for !spoiled && good < len(group) && !group[good].spoiled.Load() {
			good++
		}
		spoiled = good < len(group)
		if err := guard(func() error { return f.settle(group[:good]) }); err != nil {
			spoiled = true
			f.run.fail(err)
		}
		for _, t := range group {
			t.release()
			if t.source != nil {
				t.source.source.settled(t.chunk)
			}
			<-f.slots
		}
		clear(group)
	}
}

// settle makes all that the tasks left behind last, and only then acknowledges them.
func (f *flow) settle(tasks []*task) error {
	if len(tasks) == 0 {
		return nil
	}
	var rejects []byte
	for _, t := range tasks {
		var err error
		rejects, err = t.setAside(rejects)
		if err != nil {
			return err
		}
		if t.chunk.Done != nil {
			if err := t.chunk.Done(); err != nil {
				return named(t.source.Name, err)
			}
		}
	}
	if err := f.store(tasks, rejects); err != nil {
		return err
	}
	for _, t := range tasks {
		if t.source != nil {
			if err := t.acknowledge(); err != nil {
				return named(t.source.Name, err)
			}
		}
	}
	return f.run.checkMaxRejects(false)
}

// store puts rejects into the journal first, if there is one. Otherwise a crash could leave a stored
// reject whose message comes again, and a mended job would get it both from its input and from a replay.
func (f *flow) store(tasks []*task, rejects []byte) error {
	if f.journal == nil || f.journal.sealed {
		return f.run.storeRejects(rejects)
	}
	return f.journal.add(tasks, rejects)
}

func (t *task) acknowledge() error {
	n := t.source
	if observe := n.run.job.options.OnConfirmed; observe != nil {
		rows := 0
		for _, emitted := range t.visits[n.index].batches {
			if emitted.Port == components.MainPort {
				rows += emitted.Batch.Len()
			}
		}
		observe(n.Name, rows, time.Since(t.began))
	}
	if t.chunk.Ack == nil {
		return nil
	}
	timeout := closeTimeout
	if n.server != nil {
		timeout = n.server.settings.ResponseTimeout
	}
	// Rows that were confirmed before the run failed are still acknowledged, or they would be repeated.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(n.run.ctx), timeout)
	defer cancel()
	err := t.chunk.Ack(ctx)
	if err != nil && (components.IsPassing(err) || ctx.Err() != nil) {
		n.log.Warn("messages were not acknowledged, so they will come again", "count", t.chunk.Messages, "error", err)
		return nil
	}
	return err
}
