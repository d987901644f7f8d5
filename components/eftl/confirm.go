package eftl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

// Confirm marks the messages behind its rows as handled.
type Confirm struct {
	sources []string
	// needed says that an input with ack_mode: explicit is among them.
	needed bool
}

// Plan implements components.Component.
func (c *Confirm) Plan(p *components.Plan) {
	c.sources = p.Sources
	p.Port(components.MainPort, p.Input, components.UnreadIsFine)
}

// CrossCheck refuses a confirm that has nothing to confirm, or whose rows no longer belong to messages.
func (c *Confirm) CrossCheck(p *components.Plan, all []*components.Plan) {
	var inputs, explicit []string
	for other, in := range loop.All[*FTLInput](all) {
		if slices.Contains(p.Sources, other.Name) {
			inputs = append(inputs, other.Name)
			if in.explicit {
				explicit = append(explicit, other.Name)
			}
		}
	}
	if len(inputs) == 0 {
		p.Fault("from", "confirm applies to the rows of an ftl_input, and none reach it")
	}
	c.needed = len(explicit) > 0
	for _, other := range all {
		onTheWay := p.Ancestors()[other] &&
			slices.ContainsFunc(other.Sources, func(source string) bool { return slices.Contains(explicit, source) })
		if onTheWay && holdsRows(other) {
			p.Fault("from", "%w", errHeld(other.Name))
			return
		}
	}
}

// holdsRows reports whether a component gives its rows after their messages are finished.
// A step that passes rows on as they come, as dedupe does, keeps their columns too.
func holdsRows(p *components.Plan) bool {
	_, isStep := p.Component.(components.Step)
	return p.Traits().EmitsAtEnd || isStep && slices.ContainsFunc(p.Ports, func(port components.Port) bool {
		return port.Name == components.MainPort && port.Schema != p.Input
	})
}

func errHeld(step string) error {
	return fmt.Errorf("the rows that %s holds or makes no longer belong to a message, so they cannot confirm one; "+
		"put confirm before %[1]s", step)
}

// Prune implements components.Pruner.
func (c *Confirm) Prune(used func(port string) *schema.Used) *schema.Used {
	return used(components.MainPort)
}

// Apply implements components.Transform.
func (c *Confirm) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	if from, ok := batch.Origin.(*origin); ok {
		for row := range batch.Len() {
			from.confirm(batch.Unit(row))
		}
	} else if c.needed && !slices.Contains(c.sources, batch.Source) {
		return errHeld(batch.Source)
	}
	out.Emit(batch.Same())
	return nil
}

func (o *origin) confirm(unit int) {
	if o.confirmed != nil {
		o.confirmed[unit].Store(true)
	}
}

// split divides the events of a finished chunk into those that may be acknowledged and those that nothing confirmed.
func (o *origin) split() (handled, left []wire.Event) {
	if o.confirmed == nil {
		return o.events, nil
	}
	for i, event := range o.events {
		if o.confirmed[i].Load() {
			handled = append(handled, event)
		} else {
			left = append(left, event)
		}
	}
	return handled, left
}

var errUnconfirmed = errors.New("no row of this message reached a confirm, which ack_mode: explicit requires")

// takeUnconfirmed returns a chunk that rejects the messages that nothing confirmed, and only then
// acknowledges them. Left unacknowledged, a hundred of them could stop the server's deliveries for good.
func (in *Input) takeUnconfirmed() (components.Chunk, bool) {
	m := &in.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	events := m.unconfirmed
	if len(events) == 0 {
		return components.Chunk{}, false
	}
	m.unconfirmed, m.batches = nil, m.batches+1
	return components.Chunk{
		Decode: func(out *components.Output) error {
			rejects := make([]schema.RowError, len(events))
			for i := range rejects {
				rejects[i] = schema.RowError{Row: i, Err: errUnconfirmed}
			}
			out.Reject(components.Batch{Origin: &origin{events: events}}, rejects...)
			return nil
		},
		Ack: func(ctx context.Context) error {
			defer m.update(func() { m.batches-- })
			return in.acknowledge(ctx, events, false)
		},
	}, true
}

// abandonUnconfirmed accounts for the unconfirmed messages that a run ended too soon to reject.
func (in *Input) abandonUnconfirmed() {
	var events []wire.Event
	in.mailbox.update(func() { events, in.mailbox.unconfirmed = in.mailbox.unconfirmed, nil })
	if lost := slices.DeleteFunc(events, func(e wire.Event) bool { return e.Subscription.Redelivers() }); len(lost) > 0 {
		in.run.Dropped(int64(len(lost)), "they were not confirmed when the input closed, and no durable keeps them")
	}
}
