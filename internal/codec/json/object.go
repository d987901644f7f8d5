package json

import (
	"bytes"
	"encoding/binary"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// member is a key that was met in an object, declared or not.
type member struct {
	// The first 16 bytes of written, and which of them count.
	head, mask [2]uint64
	next       *member // what followed it last time
	node       *node   // nil if no column wants it
	exact      bool    // it has the letter case of the node's name
	written    string  // with its quotes and colon
}

// keyTable remembers an object's keys and their order. Most rows repeat the
// last one's, so a key is usually checked by comparing two words.
type keyTable struct {
	start   member // its next is the first key
	slots   []*member
	count   int
	unknown member // stands for a key that there is no room to remember
}

// mostStrangers bounds the memory spent on undeclared keys, which may never repeat.
const mostStrangers, longestKey = 2048, 256

func hashKey(in lex.Text, start, end int) uint64 {
	hash := uint64(end - start)
	for ; start+8 < end; start += 8 {
		hash = (hash ^ in.Word(start)) * 0x9e3779b97f4a7c15
		hash ^= hash >> 32
	}
	hash = (hash ^ in.Word(start)<<(uint(64-8*(end-start))&63)) * 0x9e3779b97f4a7c15
	return (hash ^ hash>>32) * 0x9e3779b97f4a7c15 >> 40
}

// member reads the key at i, whichever it is, and returns where its value starts.
func (p *parser) member(n *node, i int) (*member, int) {
	key, value := p.key(i)
	if value < 0 {
		return nil, value
	}
	t := &n.keys
	if t.slots == nil || t.count > len(t.slots)/4 && t.count < len(n.children)+mostStrangers {
		// Starting afresh is simpler than moving the keys, and they are soon learnt again.
		t.slots, t.count = make([]*member, max(64, 4*len(t.slots))), 0
	}
	slot := hashKey(p.in, i, i+1+len(key))
	for ; ; slot++ {
		slot &= uint64(len(t.slots) - 1)
		m := t.slots[slot]
		if m == nil {
			break
		}
		if m.written[1:len(m.written)-2] == string(key) {
			return m, value
		}
	}
	m := &t.unknown
	if t.count < len(n.children)+mostStrangers && len(key) <= longestKey {
		m = newMember(key)
		t.slots[slot] = m
		t.count++
	}
	m.node, m.exact = n.child(p.name(key))
	return m, value
}

func newMember(key []byte) *member {
	m := &member{written: `"` + string(key) + `":`}
	var head, mask [16]byte
	for i := range copy(head[:], m.written) {
		mask[i] = 0xff
	}
	for i := range m.head {
		m.head[i], m.mask[i] = binary.LittleEndian.Uint64(head[8*i:]), binary.LittleEndian.Uint64(mask[8*i:])
	}
	return m
}

// child finds a field by its exact name, or else ignoring case.
func (n *node) child(name []byte) (found *node, exact bool) {
	for _, child := range n.children {
		if child.step.name == string(name) {
			return child, true
		}
	}
	for _, child := range n.children {
		if bytes.EqualFold([]byte(child.step.name), name) {
			return child, false
		}
	}
	return nil, false
}

// hasTail compares what a long key has after its first 16 bytes.
func (p *parser) hasTail(m *member, i int) bool {
	end := i + len(m.written)
	return end <= p.end && string(p.in.Slice(i+16, end)) == m.written[16:]
}

// object gives one value to each child of n. Of repeated keys the last counts.
func (p *parser) object(n *node, i, depth int) int {
	if depth++; depth > schema.MaxDepth {
		return p.fail(errTooDeep)
	}
	in := p.in
	n.visit++
	missing := len(n.children)
	last := &n.keys.start
	i, more := p.open(i, '}')
	for more {
		m := last.next
		if m != nil && (in.Word(i)^m.head[0])&m.mask[0]|(in.Word(i+8)^m.head[1])&m.mask[1] == 0 && (len(m.written) <= 16 || p.hasTail(m, i)) {
			i = p.space(i + len(m.written))
		} else if m, i = p.member(n, i); i < 0 {
			return i
		} else if m != &n.keys.unknown {
			last.next = m
		}
		last = m
		switch child := m.node; {
		case m.exact:
			if child.seen == n.visit {
				child.undo()
			} else {
				child.seen = n.visit
				missing--
			}
			i = p.value(child, i, depth)
		case child != nil:
			// It counts only if the exact name does not turn up.
			child.nearlySeen, child.nearlyAt = n.visit, i
			fallthrough
		default:
			i = p.skip(i, depth)
		}
		if i < 0 {
			return i
		}
		if in.At(i) == ',' {
			i = p.space(i + 1)
		} else {
			i, more = p.next(i, '}')
		}
	}
	if i >= 0 && missing > 0 && !p.fillMissing(n, depth) {
		return failed
	}
	return i
}

func (p *parser) fillMissing(n *node, depth int) bool {
	for _, child := range n.children {
		switch n.visit {
		case child.seen:
		case child.nearlySeen:
			if p.value(child, child.nearlyAt, depth) < 0 {
				return false
			}
		default:
			if p.fault = child.absent(); p.fault != nil {
				return false
			}
		}
	}
	return true
}

// elements reads an array into a list.
func (p *parser) elements(n *node, start, depth int) int {
	if depth >= schema.MaxDepth {
		return p.fail(errTooDeep)
	}
	nulled := p.result.Nulled
	i, more := p.open(start, ']')
	for more {
		switch i = p.value(n.children[0], i, depth+1); i {
		case wrongElement:
			if p.result.Nulled = nulled; n.used {
				n.builder.Truncate(n.builder.Len())
			}
			return p.mismatch(n, start, depth, p.fault)
		case failed:
			return i
		}
		i, more = p.next(i, ']')
	}
	if n.used {
		n.builder.EndList()
	}
	return i
}

// pick reads the elements of an array that paths name.
func (p *parser) pick(n *node, i, depth int) int {
	if depth++; depth > schema.MaxDepth {
		return p.fail(errTooDeep)
	}
	n.visit++
	i, more := p.open(i, ']')
	for index := 0; more; index++ {
		start := i
		for _, child := range n.children {
			if child.step.index == index {
				child.seen = n.visit
				i = p.value(child, start, depth)
			}
		}
		if i == start {
			i = p.skip(i, depth)
		}
		if i < 0 {
			return i
		}
		i, more = p.next(i, ']')
	}
	if i >= 0 && !p.fillMissing(n, depth) {
		return failed
	}
	return i
}
