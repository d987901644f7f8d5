package eftl

import (
	"maps"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

var (
	_ replay.Source = (*Input)(nil)
	_ replay.Source = (*FTLInput)(nil)
	_ replay.Origin = (*origin)(nil)
)

// Envelope implements [replay.Origin].
func (o *origin) Envelope(unit int) replay.Envelope {
	e := &o.events[unit]
	metadata := map[string]string{
		"subscription": e.Subscription.ID, "durable": e.Subscription.Durable, "reply": e.Reply,
		"sequence": strconv.FormatInt(e.Seq, 10), "store_id": strconv.FormatInt(e.StoreID, 10),
		"delivery_count": strconv.FormatInt(e.Deliveries, 10),
	}
	maps.DeleteFunc(metadata, func(_, value string) bool { return value == "" || value == "0" })
	return replay.Envelope{Metadata: metadata}
}

// Gave implements [replay.Source].
func (in *Input) Gave(place string) bool {
	if strings.HasPrefix(place, "durable ") {
		return strings.HasPrefix(place, "durable "+in.Durable+", ")
	}
	return strings.HasPrefix(place, "subscription ")
}

// Decode implements [replay.Source].
func (in *Input) Decode(stored []replay.Message, out *components.Output) error {
	from := &origin{events: make([]wire.Event, len(stored))}
	for i, s := range stored {
		items := s.Metadata
		if items == nil {
			items = itemsOf(s.Place)
		}
		number := func(name string) int64 {
			n, _ := strconv.ParseInt(items[name], 10, 64) // zero is none
			return n
		}
		from.events[i] = wire.Event{
			Subscription: &wire.Subscription{ID: items["subscription"], Durable: items["durable"]}, Body: s.Data, Reply: items["reply"],
			Seq: number("sequence"), StoreID: number("store_id"), Deliveries: number("delivery_count"),
		}
	}
	in.rows.decode(from, out)
	return nil
}

// itemsOf returns the metadata that a place tells.
func itemsOf(place string) map[string]string {
	if durable, id, stored := strings.Cut(strings.TrimPrefix(place, "durable "), ", stored message "); stored {
		return map[string]string{"durable": durable, "store_id": id}
	}
	subscription, sequence, _ := strings.Cut(strings.TrimPrefix(place, "subscription "), ", message ")
	return map[string]string{"subscription": subscription, "sequence": sequence}
}
