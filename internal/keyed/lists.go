package keyed

// lists keeps a doubly linked list of numbered items for each key, and forgets a key with its last item.
type lists struct {
	keys table
	// newest is the way into each key's list: the item linked last, or else a neighbour of it.
	newest paged[int32]
	links  paged[link]
	items  numbers
}

type link struct{ key, prev, next int32 }

// find returns an item of the key, or none.
func (l *lists) find(key []byte, tag int64) int32 {
	if id := l.keys.find(key, tag); id != none {
		return *l.newest.at(id)
	}
	return none
}

// insert makes an item between two neighbours in the key's list, either of which may be none.
func (l *lists) insert(key []byte, tag int64, prev, next int32) int32 {
	var keyID int32
	if neighbour := max(prev, next); neighbour != none {
		keyID = l.links.at(neighbour).key
	} else {
		keyID, _ = l.keys.intern(key, tag)
	}
	item := l.items.take()
	l.link(item, link{keyID, prev, next})
	return item
}

// reserve makes an item that belongs to a key, and has yet to be linked.
func (l *lists) reserve(key []byte, tag int64) int32 {
	keyID, added := l.keys.intern(key, tag)
	if added {
		l.newest.set(keyID, none)
	}
	item := l.items.take()
	l.links.set(item, link{keyID, none, none})
	return item
}

func (l *lists) link(item int32, to link) {
	l.links.set(item, to)
	l.newest.set(to.key, item)
	if to.prev != none {
		l.links.at(to.prev).next = item
	}
	if to.next != none {
		l.links.at(to.next).prev = item
	}
}

func (l *lists) key(item int32) []byte { return l.keys.key(l.links.at(item).key) }

// unlink takes an item out of its list. Its number stays in use until it is given back to l.items.
func (l *lists) unlink(item int32) {
	gone := *l.links.at(item)
	neighbour := gone.prev
	if gone.prev != none {
		l.links.at(gone.prev).next = gone.next
	} else {
		neighbour = gone.next
	}
	if gone.next != none {
		l.links.at(gone.next).prev = gone.prev
	}
	if neighbour == none {
		l.keys.remove(gone.key)
	} else if newest := l.newest.at(gone.key); *newest == item {
		*newest = neighbour
	}
}

func (l *lists) size() int64 {
	return l.keys.size() + l.newest.size() + l.links.size() + l.items.size()
}
