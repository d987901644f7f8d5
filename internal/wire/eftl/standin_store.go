package eftl

import (
	"cmp"
	"errors"
	"slices"
)

// The stand-in's lock guards everything in this file.

type message struct {
	body           []byte
	id, deliveries int64
	// For a request, replyTo is its sender's client id as JSON.
	replyTo []byte
	request int64
}

// size counts the bookkeeping too, so that tiny messages are bounded as well.
func (m message) size() int { return len(m.body) + 48 }

// store holds the messages of a durable, or of a subscription without one.
type store struct {
	key         storeKey // zero without a durable
	matcher     matcher
	subscribers []*subscriber
	waiting     []message
	// count and bytes include what was sent and is not yet acknowledged.
	count, bytes int
}

type storeKey struct {
	name, kind string
	// owner is the client id of a standard durable, or the key's value of a last-value one.
	owner string
}

// storeFor finds or makes the store of a subscription.
func (s *StandIn) storeFor(clientID string, subscription Subscription) (*store, error) {
	if err := subscription.Check(); err != nil {
		return nil, err
	}
	m, _ := parseMatcher(subscription.Matcher)
	if subscription.Durable == "" {
		return s.addStore(storeKey{}, m), nil
	}
	key := storeKey{name: subscription.Durable, kind: subscription.Type}
	if at, found := m.find(subscription.Key); found && key.kind == LastValue {
		key.owner = m[at].want.(string)
	} else if key.kind == "" && !s.options.DurablesByName {
		key.owner = clientID
	}
	for _, store := range s.stores {
		if store.key == key {
			if len(m) > 0 && !slices.Equal(m, store.matcher) {
				return nil, errors.New("the durable has another matcher")
			}
			return store, nil
		}
	}
	return s.addStore(key, m), nil
}

func (s *StandIn) addStore(key storeKey, m matcher) *store {
	s.stores = append(s.stores, &store{key: key, matcher: m})
	return s.stores[len(s.stores)-1]
}

func (s *StandIn) removeStore(gone *store) {
	s.stores = slices.DeleteFunc(s.stores, func(other *store) bool { return other == gone })
}

// forward stores a message wherever it matches. While one of those backlogs
// is full it waits, and it returns false if the wait is no longer wanted.
func (s *StandIn) forward(m message, wanted func() bool) bool {
	full := func(st *store) bool {
		return st.bytes >= s.options.MaxStored && st.key.kind != LastValue && st.matcher.matches(m.body)
	}
	for slices.ContainsFunc(s.stores, full) {
		if s.closed || !wanted() {
			return false
		}
		// Senders must hear of what was stored so far. Doing that on every turn would have two waiters wake each other for ever.
		if s.lastID != s.announced {
			s.announced = s.lastID
			s.changed.Broadcast()
		}
		s.changed.Wait()
	}
	s.lastID++
	m.id = s.lastID
	for _, store := range s.stores {
		if store.matcher.matches(m.body) {
			if store.key.kind == LastValue {
				store.waiting, store.count, store.bytes = store.waiting[:0], 0, 0
			}
			store.add(m)
		}
	}
	return true
}

func (st *store) add(m message) {
	st.waiting, st.count, st.bytes = append(st.waiting, m), st.count+1, st.bytes+m.size()
}

func (st *store) remove(m message) { st.count, st.bytes = st.count-1, st.bytes-m.size() }

// subscriber is a subscription of one session.
type subscriber struct {
	session *session
	id      string
	quoted  []byte // the id as JSON
	acks    bool
	store   *store
	// durable is the store, but for a last-value durable, whose subscribers each have a store of their own.
	durable *store
	pending []delivery // in the order of seq
}

type delivery struct {
	message
	seq int64
}

// subscribe adds a subscription to a session.
func (s *StandIn) subscribe(session *session, request subscribeFrame) error {
	durable, err := s.storeFor(session.clientID, request.Subscription)
	if err != nil {
		return err
	}
	store := durable
	switch durable.key.kind {
	case LastValue:
		store = s.addStore(storeKey{}, durable.matcher)
		for _, latest := range durable.waiting {
			store.add(latest)
		}
	case "":
		for _, older := range slices.Clone(store.subscribers) {
			s.unsubscribe(older)
			older.session.reply(answerFrame{Op: opUnsubscribed, ID: older.id, Code: CodeSubscribeInvalid, Reason: "a newer subscriber took the durable"})
		}
	}
	added := &subscriber{session: session, id: request.ID, quoted: marshal(request.ID), acks: request.Ack != "none", store: store, durable: durable}
	store.subscribers, session.subscribers = append(store.subscribers, added), append(session.subscribers, added)
	return nil
}

// unsubscribe ends a subscription and keeps its durable.
func (s *StandIn) unsubscribe(gone *subscriber) {
	gone.giveBack()
	isGone := func(other *subscriber) bool { return other == gone }
	gone.store.subscribers = slices.DeleteFunc(gone.store.subscribers, isGone)
	gone.session.subscribers = slices.DeleteFunc(gone.session.subscribers, isGone)
	if gone.store.key.name == "" {
		s.removeStore(gone.store)
	}
}

// giveBack returns the unacknowledged messages to the store, in their first order.
func (sub *subscriber) giveBack() {
	if len(sub.pending) == 0 {
		return
	}
	for _, sent := range sub.pending {
		sub.store.waiting = append(sub.store.waiting, sent.message)
	}
	slices.SortFunc(sub.store.waiting, func(a, b message) int { return cmp.Compare(a.id, b.id) })
	sub.pending = nil
}

// ack confirms the events from first to last.
func (sub *subscriber) ack(first, last int64) {
	start, _ := slices.BinarySearchFunc(sub.pending, first, func(d delivery, seq int64) int { return cmp.Compare(d.seq, seq) })
	end := start
	for ; end < len(sub.pending) && sub.pending[end].seq <= last; end++ {
		sub.store.remove(sub.pending[end].message)
	}
	if start == 0 {
		clear(sub.pending[:end])
		sub.pending = sub.pending[end:]
	} else {
		sub.pending = slices.Delete(sub.pending, start, end)
	}
}

// maxRound bounds the events of one subscription in one write.
const maxRound = 1024

// takeEvents appends the events that a session may be sent now.
func (s *StandIn) takeEvents(session *session, events []frame) []frame {
	room := session.window
	for _, sub := range session.subscribers {
		room -= len(sub.pending)
	}
	// Another subscription goes first each time, so that none uses up the window for ever.
	session.turn++
	for i := range session.subscribers {
		sub := session.subscribers[(i+session.turn)%len(session.subscribers)]
		store := sub.store
		count := min(maxRound, (len(store.waiting)+len(store.subscribers)-1)/len(store.subscribers))
		if sub.acks {
			count = max(0, min(count, room))
			room -= count
		}
		for _, m := range store.waiting[:count] {
			m.deliveries++
			sent := delivery{message: m}
			if sub.acks || s.options.NumberAll {
				session.lastEvent++
				if s.options.SeqGaps {
					session.lastEvent += 6
				}
				sent.seq = session.lastEvent
			}
			if sub.acks {
				sub.pending = append(sub.pending, sent)
			} else {
				store.remove(m)
			}
			events = append(events, s.event(sub, sent))
		}
		clear(store.waiting[:count])
		store.waiting = store.waiting[count:]
	}
	return events
}

func (s *StandIn) event(sub *subscriber, sent delivery) frame {
	event := frame{subscription: sub.quoted, seq: sent.seq, body: sent.body, replyTo: sent.replyTo, request: sent.request}
	if sub.durable.key.name != "" && !s.options.NoStoreIDs {
		event.storeID, event.deliveries = sent.id, sent.deliveries
	}
	return event
}
