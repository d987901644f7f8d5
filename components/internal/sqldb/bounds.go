package sqldb

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A transaction can commit a row whose value, from a sequence or now(), is lower than one that was committed
// before it. So a run notes the highest value, then waits for the transactions that are open, and only
// then reads up to that value. Those that begin later get higher values.

// ShortWait is how long a run waits for open transactions before it reads without moving the watermark. Tests lower it.
var ShortWait = 5 * time.Second

// bounds say how far one pass reads. A nil value is below all rows.
type bounds struct {
	// settled is how far the watermark may move, and newest is the highest plausible value when the run began.
	settled, newest *string
	pending         *pending
}

// pending is a value below which only some open transactions can still add rows.
type pending struct {
	Value string   `json:"value"`
	Open  []string `json:"open"`
}

// findBounds checks the position against its source, and waits for open transactions.
func (c *cursor) findBounds(ctx context.Context, session Session, from *position) (*Source, bounds, error) {
	var b bounds
	if from.Rows > 0 {
		b.settled = &from.Value
	}
	if err := c.in.reader.Begin(ctx, session); err != nil {
		return nil, b, err
	}
	source, err := c.checkSource(ctx, session, from)
	if err != nil {
		return nil, b, err
	}
	newest, err := c.above(ctx, session, b.settled, "ORDER BY "+c.in.shape.Key.Name+" DESC LIMIT 1")
	if err != nil {
		return nil, b, err
	}
	if err := ExecAll(ctx, session, "COMMIT"); err != nil || len(newest) == 0 {
		return source, b, err
	}
	b.newest = &newest[0]
	before := b.settled
	err = c.settle(ctx, session, from.Pending, &b)
	if err == nil && b.settled != before {
		err = c.holdBack(ctx, session, before, &b)
	}
	return source, b, err
}

// holdBack keeps the watermark below the recent values on a replica, as far as their rows can be remembered.
func (c *cursor) holdBack(ctx context.Context, session Session, before *string, b *bounds) error {
	replica, ok := c.in.reader.(ReplicaReader)
	if !ok {
		return nil
	}
	aged, err := replica.Aged(ctx, session, *b.newest)
	if err != nil || aged == "" {
		return err
	}
	if err := c.in.reader.Begin(ctx, session); err != nil {
		return err
	}
	key, upTo := c.in.shape.Key, b.settled
	highest := " ORDER BY " + key.Name + " DESC LIMIT 1"
	b.settled = before
	for _, ending := range []string{"AND " + aged + highest, fmt.Sprintf("%s OFFSET %d", highest, MaxTies)} {
		found, err := c.between(ctx, session, b.settled, upTo, ending)
		if err != nil {
			return err
		}
		if len(found) > 0 {
			b.settled = &found[0]
		}
	}
	return ExecAll(ctx, session, "COMMIT")
}

// above returns plausible values of the incremental column that lie above another, chosen by an ending such as LIMIT.
func (c *cursor) above(ctx context.Context, session Session, value *string, ending string) ([]string, error) {
	return c.between(ctx, session, value, nil, ending)
}

// between is above for the values that go no higher than another.
func (c *cursor) between(ctx context.Context, session Session, value, upTo *string, ending string) ([]string, error) {
	key := c.in.shape.Key
	q := c.in.selecting(key.Selected)
	where := key.Plausible
	if value != nil {
		where += " AND " + key.Name + " > " + q.Placeholder(key.value(*value))
	}
	if upTo != nil {
		where += " AND " + key.Name + " <= " + q.Placeholder(key.value(*upTo))
	}
	return List(ctx, session, SQL(q.Text+" WHERE "+where+" "+ending, q.Params...))
}

// settle moves b.settled as far up to b.newest as the open transactions allow.
func (c *cursor) settle(ctx context.Context, session Session, earlier *pending, b *bounds) error {
	key, between := c.in.shape.Key, c.in.selecting(c.in.shape.Key.Name)
	between.Text += " WHERE " + key.Name + " <= " + between.Placeholder(key.value(*b.newest))
	if b.settled != nil {
		between.Text += " AND " + key.Name + " > " + between.Placeholder(key.value(*b.settled))
	}
	listOpen := func() ([]string, error) { return c.in.reader.OpenTransactions(ctx, session, between) }
	open, err := listOpen()
	if err != nil {
		return err
	}
	open, err = c.await(listOpen, open, time.After(min(ShortWait, c.in.QueryTimeout/2)))
	if err != nil || len(open) == 0 {
		b.settled = b.newest
		return err
	}
	b.pending = &pending{Value: *b.newest, Open: open}
	if earlier != nil {
		if left := stillOpen(earlier.Open, open); len(left) > 0 {
			b.pending = &pending{Value: earlier.Value, Open: left}
		} else {
			b.settled = &earlier.Value
		}
	}
	if err := c.in.reader.Begin(ctx, session); err != nil {
		return err
	}
	tooMany, err := c.above(ctx, session, b.settled, fmt.Sprintf("LIMIT 1 OFFSET %d", MaxTies))
	if err != nil {
		return err
	}
	if err := ExecAll(ctx, session, "COMMIT"); err != nil || len(tooMany) == 0 {
		return err
	}
	names := "the transactions of " + strings.Join(open, ", ")
	c.in.run.Log.Warn("waiting for open transactions, which may still add rows below the newest", "open", open)
	c.waitingFor.Store(&names)
	defer c.waitingFor.Store(nil)
	b.settled, b.pending = b.newest, nil
	_, err = c.await(listOpen, open, nil) // the reader gives up after query_timeout
	return err
}

// await returns the transactions that are still open at the limit.
func (c *cursor) await(listOpen func() ([]string, error), open []string, limit <-chan time.Time) ([]string, error) {
	for delay := PollInterval; len(open) > 0; delay = min(2*delay, time.Second) {
		select {
		case <-limit:
			return open, nil
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		case <-time.After(delay):
		}
		now, err := listOpen()
		if err != nil {
			return nil, err
		}
		open = stillOpen(open, now)
	}
	return nil, nil
}

// stillOpen returns those of the transactions open now that were open before. One that has been
// prepared for two-phase commit has lost its session, so it may be any of those that had one.
func stillOpen(before, now []string) []string {
	hadSession := slices.ContainsFunc(before, func(name string) bool { return strings.HasPrefix(name, "process") })
	return slices.DeleteFunc(slices.Clone(now), func(name string) bool {
		return !slices.Contains(before, name) && (!hadSession || !strings.HasPrefix(name, "prepared"))
	})
}

// PollInterval is how often a server is asked about something that it does not announce.
const PollInterval = 20 * time.Millisecond
