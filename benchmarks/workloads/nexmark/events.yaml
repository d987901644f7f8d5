# The endless events of an auction site. Of every 50, one is a new person, three open an auction, and 46 are bids.
# A job is this file, followed by one of the queries and by an output that reads the component result.
params:
  per_second: 10000 # events in each second of event time
unbounded_state: true
components:
  events:
    type: generate
    columns:
      number: n
      epoch: n div 50
      slot: n % 50
      ts: timestamp_millis(1767225600000 + n * 1000 div :per_second)
      r: ((n * 2654435761 % 4294967291) * 48271 + n * n % 999983) % 2147483647
  kinds: {type: route, from: events, routes: {person: slot = 0, auction: slot % 16 = 1 AND slot < 49}}
  person:
    type: map
    from: kinds.person
    columns:
      id: epoch
      name: concat('Person ', r % 9973)
      city: concat('City ', r % 97)
      state: array('AZ', 'CA', 'ID', 'OR', 'WA', 'WY')[r % 6]
      ts: ts
  auction:
    type: map
    from: kinds.auction
    columns:
      id: epoch * 3 + slot div 16
      item: concat('Item ', r % 99991)
      reserve: 100 + r % 50000
      seller: greatest(epoch - r div 7 % 100, 0)
      category: 10 + r div 700 % 5
      ts: ts
      expires: timestamp_millis(unix_millis(ts) + 1 + r div 3500 % 10000)
  # Half of the bids go to a popular auction, and three quarters come from a busy bidder.
  bid:
    type: map
    from: kinds.else
    columns:
      auction: if(r % 2 = 0, epoch div 33 * 99, greatest(epoch * 3 - r div 2 % 100, 0))
      bidder: if(r div 200 % 4 > 0, epoch div 100 * 100, greatest(epoch - r div 800 % 100, 0))
      price: 100 + number * 7368787 % 99999989
      channel: if(r div 3 % 2 = 0, array('Google', 'Facebook', 'Baidu', 'Apple')[r div 6 % 4], concat('channel-', r div 24 % 1000))
      url: concat('https://auctions.example/', r % 997, '/', r % 89, '/', r % 13, '/item.htm?query=1&channel_id=', r % 9001)
      ts: ts
  # No query reads every table.
  all_persons: {type: discard, from: person}
  all_auctions: {type: discard, from: auction}
  all_bids: {type: discard, from: bid}
