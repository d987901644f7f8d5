-- Adds its auction to each bid in one category.
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, a.item, a.reserve, a.seller, a.expires
FROM bid b JOIN auction a ON b.auction = a.id
WHERE a.category = 10
