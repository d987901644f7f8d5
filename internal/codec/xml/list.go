package xml

import (
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/schema"
)

// occurrences is what has been seen of a list's element in one record or struct. An element that is
// nil or empty stands for a null or empty list if it is the only one, and for an item if it repeats.
type occurrences struct {
	count int
	first firstOccurrence
	// The first one's tag, and where its content starts.
	tag tag
	at  int
}

type firstOccurrence uint8

const (
	firstHasItems firstOccurrence = iota
	firstIsEmpty
	firstIsNil
)

func (o *occurrences) isNull() bool { return o.count == 1 && o.first == firstIsNil }

// occurrence passes one element of a list's name.
func (r *reading) occurrence(o *occurrences, item *field, to *schema.Builder, element *tag, depth int) {
	start := r.pos
	o.count++
	if o.count == 2 && o.first != firstHasItems {
		r.pos = o.at
		r.item(item, to, &o.tag, depth)
		r.pos = start
	}
	outcome := firstHasItems
	if len(element.attributes) > 0 && r.isNull(item, element) {
		r.skip(element, depth)
		outcome = firstIsNil
	} else if !r.items(item, to, element, depth) {
		outcome = firstIsEmpty
	}
	switch {
	case o.count == 1 && outcome == firstHasItems:
		o.first = outcome
	case o.count == 1:
		o.first, o.tag, o.at = outcome, *element, start
	case outcome != firstHasItems:
		r.pos = start
		r.item(item, to, element, depth)
	}
}

func (r *reading) item(item *field, to *schema.Builder, element *tag, depth int) {
	r.value(item, to, element, depth)
	r.hold(item.bytes)
}

// items appends to a list whose element either wraps the items, or is one. It reports whether there was any.
func (r *reading) items(item *field, to *schema.Builder, element *tag, depth int) (found bool) {
	if r.isItem(item, element, depth) {
		r.item(item, to, element, depth)
		return true
	}
	var child tag
	for r.nextItem(item, element, &child) {
		r.item(item, to, &child, depth+1)
		found = true
	}
	return found
}

// nextItem is child for an element that wraps items, and so has no place for text.
func (r *reading) nextItem(item *field, wrapper, child *tag) bool {
	if r.atTag() {
		return r.child(wrapper, child, nil)
	}
	r.text = r.text[:0]
	found := r.child(wrapper, child, &r.text)
	if text := trimSpace(r.text); len(text) > 0 {
		r.fail(fmt.Errorf("column %q: found the text %s between the items of a list", item.Name, schema.Quote(text)))
	}
	return found
}

func (r *reading) isItem(item *field, element *tag, depth int) bool {
	if r.holdsOnlyText(element, r.pos) {
		return true
	}
	if item.members == nil {
		return false
	}
	if slices.ContainsFunc(item.members.root.fills, item.members.isMarkup) {
		return true
	}
	ahead := r.scanner
	var child tag
	for ahead.child(element, &child, nil) {
		if item.members.root.element(child.name) >= 0 {
			return true
		}
		ahead.skip(&child, depth+1)
	}
	return item.members.root.hasAttributeOf(&ahead, element)
}
