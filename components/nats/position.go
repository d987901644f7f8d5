package nats

import (
	"slices"
	"sort"
)

// position is a set of a stream's messages. It is not one number because readers that share a
// durable each get some of the messages, and must not pass over the others'. A lone reader has one span.
type position struct {
	// Spans are inclusive ranges of sequences, ascending and apart.
	Spans [][2]uint64 `json:"spans"`
	// Newest is the latest time among the messages. A later message is not one of them, whatever
	// its sequence: a server that has lost its last writes gives their sequences out again.
	Newest int64 `json:"newest"`
}

// maxSpans bounds a position. To forget the lowest span can only let a repeat through.
const maxSpans = 256

func (p *position) last() uint64 {
	if len(p.Spans) == 0 {
		return 0
	}
	return p.Spans[len(p.Spans)-1][1]
}

// reaching returns the index of the first span that ends at or after the sequence.
func (p *position) reaching(sequence uint64) int {
	return sort.Search(len(p.Spans), func(i int) bool { return p.Spans[i][1] >= sequence })
}

func (p *position) has(m message) bool {
	return m.sequence <= p.last() && m.time <= p.Newest && p.Spans[p.reaching(m.sequence)][0] <= m.sequence
}

func (p *position) add(m message) {
	if m.time > p.Newest && m.sequence <= p.last() {
		p.Spans = nil
	}
	p.Newest = max(p.Newest, m.time)
	if n := len(p.Spans); n > 0 && m.from == p.Spans[n-1][1]+1 {
		p.Spans[n-1][1] = m.sequence
		return
	}
	merged := [2]uint64{m.from, m.sequence}
	first := p.reaching(max(m.from, 1) - 1)
	end := first
	for ; end < len(p.Spans) && p.Spans[end][0] <= m.sequence+1; end++ {
		merged = [2]uint64{min(merged[0], p.Spans[end][0]), max(merged[1], p.Spans[end][1])}
	}
	p.Spans = slices.Replace(p.Spans, first, end, merged)
	if len(p.Spans) > maxSpans {
		p.Spans = p.Spans[1:]
	}
}

// admit adds the messages, and returns those that it did not have. The argument is not changed.
func (p *position) admit(messages []message) []message {
	fresh, copied := messages[:0], false
	for _, m := range messages {
		switch repeat := p.has(m); {
		case repeat && !copied:
			fresh, copied = slices.Clone(fresh), true
		case !repeat:
			fresh = append(fresh, m)
		}
		p.add(m)
	}
	return fresh
}
