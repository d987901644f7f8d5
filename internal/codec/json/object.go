package json

import (
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// object gives one value to each child of n. Of repeated keys the last counts.
// The commonest values are read right here, since a call costs as much as they do.
func (p *parser) object(n *node, i, depth int) int {
	depth++
	if depth > schema.MaxDepth {
		return p.fail(schema.ErrTooDeep)
	}
	in := p.in
	n.visit++
	n.missing = len(n.children)
	for m := &n.keys.start; i >= 0; {
		if m.next != nil && !m.differs(in, i, 0) && (m.leadSize <= 16 || !m.differs(in, i+16, 2)) {
			m, i = m.next, i+m.leadSize
		} else if in.At(i) == '}' {
			i++
			break
		} else {
			m, i = p.nextMember(n, m, i)
			if m == nil {
				break
			}
		}
		child := m.exact
		if child == nil {
			i = p.space(i)
			if m.near != nil {
				// It counts only if the exact name does not turn up.
				m.near.nearlySeen, m.near.nearlyAt = n.visit, i
			}
			i = p.skip(i, depth)
			continue
		}
		if child.seen == n.visit {
			child.undo()
			n.missing++
		}
		child.seen = n.visit
		n.missing--

		end := failed
		if child.kind == kindString {
			if in.At(i) == '"' {
				end = plainEnd(in, i+1)
				if in.At(end) == '"' {
					if child.used && !in.AppendShort(child.builder, i+1, end) {
						child.builder.AppendBytes(in.Slice(i+1, end))
					}
					i = end + 1
					continue
				}
				end = failed
			}
		} else if child.kind <= kindDouble {
			end = child.shortNumber(in, i)
		}
		if end < 0 {
			end = p.value(child, p.space(i), depth)
		}
		i = end
	}
	if i >= 0 && n.missing > 0 && !p.fillMissing(n, depth) {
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
			p.fault = child.absent()
			if p.fault != nil {
				return false
			}
		}
	}
	return true
}

// elements reads an array into a list.
func (p *parser) elements(n *node, start, depth int) int {
	if depth >= schema.MaxDepth {
		return p.fail(schema.ErrTooDeep)
	}
	nulled := p.result.Nulled
	i, more := p.open(start, ']')
	for more {
		i = p.value(n.children[0], i, depth+1)
		switch i {
		case wrongElement:
			p.result.Nulled = nulled
			if n.used {
				n.builder.Truncate(n.builder.Len())
			}
			return p.mismatch(n, start, depth, p.fault)
		case failed:
			return i
		}
		if n.elementBytes >= codec.WideBytes && p.hold(n.elementBytes, i) < 0 {
			return failed
		}
		if p.in.At(i) == ',' {
			i = p.space(i + 1)
		} else {
			i, more = p.next(i, ']')
		}
	}
	if n.used {
		n.builder.EndList()
	}
	return i
}

// pick reads the elements of an array that paths name.
func (p *parser) pick(n *node, i, depth int) int {
	depth++
	if depth > schema.MaxDepth {
		return p.fail(schema.ErrTooDeep)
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
