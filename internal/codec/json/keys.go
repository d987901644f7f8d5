package json

import (
	"encoding/binary"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/jobrun/jobrun/internal/codec/lex"
)

// member is a key that was met in an object, declared or not.
type member struct {
	// What followed this member's value last time: the text up to the next
	// value, with a mask for the bytes that count, and whose value that was.
	lead, mask [longestLead / 8]uint64
	leadSize   int
	next       *member

	exact *node // the child that has this name
	near  *node // or else the one that has it in another letter case
	key   string
}

const longestLead = 32

// keyTable remembers an object's keys and their order. Most rows repeat the last
// one's, so comparing two words usually checks a comma, a key and a colon at once.
type keyTable struct {
	start    member // stands before the opening brace
	slots    []*member
	count    int
	stranger member // stands for a key that there is no room to remember

	byName, byFoldedName map[string]*node
}

// mostStrangers bounds the memory spent on undeclared keys, which may never repeat.
const mostStrangers, longestKey = 2048, 256

// differs compares two words of the lead with the text at i.
func (m *member) differs(in lex.Text, i, word int) bool {
	return (in.Word(i)^m.lead[word])&m.mask[word]|(in.Word(i+8)^m.lead[word+1])&m.mask[word+1] != 0
}

// leadMasks holds the mask of every lead: the one of size n starts n bytes before the middle.
var leadMasks = [2 * longestLead]byte{
	255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255,
	255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255,
}

// expect makes next the member to try first after m.
func (m *member) expect(next *member, in lex.Text, start, end int) {
	mask := (*[longestLead]byte)(leadMasks[longestLead-(end-start):])
	m.next, m.leadSize = next, end-start
	m.lead[0], m.lead[1], m.lead[2], m.lead[3] = in.Word(start), in.Word(start+8), in.Word(start+16), in.Word(start+24)
	word := binary.LittleEndian.Uint64
	m.mask[0], m.mask[1], m.mask[2], m.mask[3] = word(mask[:]), word(mask[8:]), word(mask[16:]), word(mask[24:])
}

func hashKey(in lex.Text, start, end int) uint64 {
	const golden = 0x9e3779b97f4a7c15
	hash := uint64(end - start)
	for ; start+8 < end; start += 8 {
		hash = (hash ^ in.Word(start)) * golden
		hash ^= hash >> 32
	}
	hash = (hash ^ in.Word(start)<<(uint(64-8*(end-start))&63)) * golden
	return (hash ^ hash>>32) * golden >> 40
}

// nextMember reads from the end of the last value, or from the opening brace, to the
// start of the next value. At the end of the object it returns nil and steps over the brace.
func (p *parser) nextMember(n *node, last *member, start int) (*member, int) {
	t := &n.keys
	i, more := start+1, true
	if last == &t.start {
		i, more = p.open(start, '}')
	} else if p.in.At(start) != ',' || p.in.At(i) != '"' {
		i, more = p.next(start, '}')
	}
	if !more {
		return nil, i
	}
	key, value := p.key(i)
	if value < 0 {
		return nil, value
	}
	room := t.count < len(n.children)+mostStrangers
	if t.slots == nil || t.count > len(t.slots)/4 && room {
		// Starting afresh is simpler than moving the keys, and they are soon learnt again.
		t.slots, t.count, t.start.next, t.stranger.next = make([]*member, max(64, 4*len(t.slots))), 0, nil, nil
	}
	slot := hashKey(p.in, i, i+1+len(key)) & uint64(len(t.slots)-1)
	for t.slots[slot] != nil && t.slots[slot].key != string(key) {
		slot = (slot + 1) & uint64(len(t.slots)-1)
	}
	m := t.slots[slot]
	if m == nil {
		m = &t.stranger
		if room && len(key) <= longestKey {
			m = &member{key: string(key)}
			t.slots[slot] = m
			t.count++
		}
		m.exact, m.near = n.child(p.name(key))
	}
	if m != &t.stranger && value-start <= longestLead {
		last.expect(m, p.in, start, value)
	}
	return m, value
}

// child finds a field by its exact name, or else ignoring case.
func (n *node) child(name []byte) (exact, near *node) {
	t := &n.keys
	if t.byName == nil {
		t.byName, t.byFoldedName = map[string]*node{}, map[string]*node{}
		for _, child := range slices.Backward(n.children) {
			t.byName[child.step.name] = child
			t.byFoldedName[string(appendFolded(nil, []byte(child.step.name)))] = child
		}
	}
	exact = t.byName[string(name)]
	if exact != nil {
		return exact, nil
	}
	var buffer [64]byte
	return nil, t.byFoldedName[string(appendFolded(buffer[:0], name))]
}

func appendFolded(dst, name []byte) []byte {
	for _, r := range string(name) {
		dst = utf8.AppendRune(dst, unicode.ToLower(unicode.ToUpper(r)))
	}
	return dst
}
