-- 1. What has been shipped, by whether it came back and whether it is still open.
SELECT l_returnflag, l_linestatus,
  sum(l_quantity) AS units, sum(l_extendedprice) AS gross,
  sum(l_extendedprice * (1 - l_discount)) AS net, sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS taxed,
  round(avg(l_quantity), 2) AS mean_units, round(avg(l_extendedprice), 2) AS mean_gross,
  round(avg(l_discount), 2) AS mean_discount, count(*) AS lines
FROM lineitem
WHERE l_shipdate <= DATE '1998-09-02'
GROUP BY 1, 2
ORDER BY 1, 2;
-- 2. The cheapest European supplier of each brass part of one size.
SELECT s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
FROM part
JOIN partsupp ON ps_partkey = p_partkey
JOIN supplier ON s_suppkey = ps_suppkey
JOIN nation ON n_nationkey = s_nationkey
JOIN region ON r_regionkey = n_regionkey
WHERE r_name = 'EUROPE' AND p_size = 15 AND p_type LIKE '%BRASS'
  AND ps_supplycost = (
    SELECT min(offer.ps_supplycost)
    FROM partsupp offer
    JOIN supplier rival ON rival.s_suppkey = offer.ps_suppkey
    JOIN nation land ON land.n_nationkey = rival.s_nationkey
    JOIN region area ON area.r_regionkey = land.n_regionkey
    WHERE offer.ps_partkey = p_partkey AND area.r_name = 'EUROPE')
ORDER BY s_acctbal DESC, n_name, s_name, p_partkey
LIMIT 100;
-- 3. The ten most valuable orders of one segment that were waiting on a given day.
SELECT o_orderkey, sum(l_extendedprice * (1 - l_discount)) AS waiting, o_orderdate, o_shippriority
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
WHERE c_mktsegment = 'BUILDING' AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
GROUP BY o_orderkey, o_orderdate, o_shippriority
ORDER BY waiting DESC, o_orderdate, o_orderkey
LIMIT 10;
-- 4. A quarter's orders with a late line, by priority.
SELECT o_orderpriority, count(*) AS late_orders
FROM orders
WHERE o_orderdate BETWEEN DATE '1993-07-01' AND DATE '1993-09-30'
  AND EXISTS (SELECT 1 FROM lineitem WHERE l_orderkey = o_orderkey AND l_receiptdate > l_commitdate)
GROUP BY 1
ORDER BY 1;
-- 5. A year's trade within each Asian nation.
SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS net
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
JOIN supplier ON s_suppkey = l_suppkey AND s_nationkey = c_nationkey
JOIN nation ON n_nationkey = s_nationkey
JOIN region ON r_regionkey = n_regionkey
WHERE r_name = 'ASIA' AND o_orderdate BETWEEN DATE '1994-01-01' AND DATE '1994-12-31'
GROUP BY n_name
ORDER BY net DESC;
-- 6. What a year's middling discounts on small quantities have cost.
SELECT sum(l_extendedprice * l_discount) AS forgone
FROM lineitem
WHERE l_shipdate BETWEEN DATE '1994-01-01' AND DATE '1994-12-31' AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24;
-- 7. Two years of trade between two nations, in each direction.
SELECT seller.n_name AS exporter, buyer.n_name AS importer, year(l_shipdate) AS shipped, sum(l_extendedprice * (1 - l_discount)) AS net
FROM supplier
JOIN lineitem ON l_suppkey = s_suppkey
JOIN orders ON o_orderkey = l_orderkey
JOIN customer ON c_custkey = o_custkey
JOIN nation seller ON seller.n_nationkey = s_nationkey
JOIN nation buyer ON buyer.n_nationkey = c_nationkey
WHERE l_shipdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31'
  AND (seller.n_name = 'FRANCE' AND buyer.n_name = 'GERMANY' OR seller.n_name = 'GERMANY' AND buyer.n_name = 'FRANCE')
GROUP BY 1, 2, 3
ORDER BY 1, 2, 3;
-- 8. Brazil's share of the American market for one type of part, by year.
WITH sales AS (
  SELECT year(o_orderdate) AS ordered, l_extendedprice * (1 - l_discount) AS net, seller.n_name AS origin
  FROM part
  JOIN lineitem ON l_partkey = p_partkey
  JOIN supplier ON s_suppkey = l_suppkey
  JOIN orders ON o_orderkey = l_orderkey
  JOIN customer ON c_custkey = o_custkey
  JOIN nation buyer ON buyer.n_nationkey = c_nationkey
  JOIN nation seller ON seller.n_nationkey = s_nationkey
  JOIN region ON r_regionkey = buyer.n_regionkey
  WHERE r_name = 'AMERICA' AND p_type = 'ECONOMY ANODIZED STEEL' AND o_orderdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31')
SELECT ordered, round(sum(CASE WHEN origin = 'BRAZIL' THEN net ELSE 0 END) / sum(net), 3) AS share
FROM sales
GROUP BY ordered
ORDER BY ordered;
-- 9. The margin on green parts, by the supplier's nation and by year.
SELECT n_name, year(o_orderdate) AS ordered, sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity) AS margin
FROM part
JOIN lineitem ON l_partkey = p_partkey
JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
JOIN supplier ON s_suppkey = l_suppkey
JOIN nation ON n_nationkey = s_nationkey
JOIN orders ON o_orderkey = l_orderkey
WHERE p_name LIKE '%green%'
GROUP BY 1, 2
ORDER BY 1, 2 DESC;
-- 10. The twenty customers who sent back the most of a quarter's orders.
SELECT c_custkey, c_name, sum(l_extendedprice * (1 - l_discount)) AS returned, c_acctbal, n_name, c_address, c_phone, c_comment
FROM customer
JOIN nation ON n_nationkey = c_nationkey
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
WHERE l_returnflag = 'R' AND o_orderdate BETWEEN DATE '1993-10-01' AND DATE '1993-12-31'
GROUP BY ALL
ORDER BY returned DESC, c_custkey
LIMIT 20;
-- 11. The parts that make up a notable share of the stock of German suppliers.
WITH stock AS (
  SELECT ps_partkey, ps_supplycost * ps_availqty AS worth
  FROM partsupp
  JOIN supplier ON s_suppkey = ps_suppkey
  JOIN nation ON n_nationkey = s_nationkey
  WHERE n_name = 'GERMANY')
SELECT ps_partkey, sum(worth) AS total
FROM stock
GROUP BY ps_partkey
HAVING sum(worth) > (SELECT 0.0001 * sum(worth) FROM stock)
ORDER BY total DESC, ps_partkey;
-- 12. A year's lines that left in time and arrived late, by cheap mode of transport and by urgency.
SELECT l_shipmode,
  count(*) FILTER (WHERE o_orderpriority IN ('1-URGENT', '2-HIGH')) AS urgent,
  count(*) FILTER (WHERE o_orderpriority NOT IN ('1-URGENT', '2-HIGH')) AS other
FROM orders
JOIN lineitem ON l_orderkey = o_orderkey
WHERE l_shipmode IN ('MAIL', 'SHIP') AND l_shipdate < l_commitdate AND l_commitdate < l_receiptdate
  AND l_receiptdate BETWEEN DATE '1994-01-01' AND DATE '1994-12-31'
GROUP BY 1
ORDER BY 1;
-- 13. How many customers have each number of ordinary orders, none included.
SELECT placed, count(*) AS customers
FROM (
  SELECT c_custkey, count(o_orderkey) AS placed
  FROM customer
  LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%special%requests%'
  GROUP BY c_custkey) per_customer
GROUP BY placed
ORDER BY customers DESC, placed DESC;
-- 14. The percentage of a month's sales that was on promotion.
SELECT round(100 * sum(CASE WHEN p_type LIKE 'PROMO%' THEN l_extendedprice * (1 - l_discount) ELSE 0 END)
  / sum(l_extendedprice * (1 - l_discount)), 2) AS promoted
FROM lineitem
JOIN part ON p_partkey = l_partkey
WHERE l_shipdate BETWEEN DATE '1995-09-01' AND DATE '1995-09-30';
-- 15. The supplier who sold the most in a quarter.
WITH sold AS (
  SELECT l_suppkey, sum(l_extendedprice * (1 - l_discount)) AS net
  FROM lineitem
  WHERE l_shipdate BETWEEN DATE '1996-01-01' AND DATE '1996-03-31'
  GROUP BY l_suppkey)
SELECT s_suppkey, s_name, s_address, s_phone, net
FROM supplier
JOIN sold ON l_suppkey = s_suppkey
WHERE net = (SELECT max(net) FROM sold)
ORDER BY s_suppkey;
-- 16. How many suppliers without complaints offer each kind of part.
SELECT p_brand, p_type, p_size, count(DISTINCT ps_suppkey) AS suppliers
FROM partsupp
JOIN part ON p_partkey = ps_partkey
WHERE p_size IN (3, 9, 14, 19, 23, 36, 45, 49) AND p_brand <> 'Brand#45' AND p_type NOT LIKE 'MEDIUM POLISHED%'
  AND ps_suppkey NOT IN (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%')
GROUP BY 1, 2, 3
ORDER BY suppliers DESC, 1, 2, 3;
-- 17. The yearly worth of the unusually small lines of one brand and container.
SELECT round(sum(small.l_extendedprice) / 7, 2) AS yearly
FROM lineitem small
JOIN part ON p_partkey = small.l_partkey
WHERE p_brand = 'Brand#23' AND p_container = 'MED BOX'
  AND small.l_quantity < (SELECT 0.2 * avg(usual.l_quantity) FROM lineitem usual WHERE usual.l_partkey = p_partkey);
-- 18. The orders of more than 300 units, with their customers.
SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity) AS units
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
WHERE o_orderkey IN (SELECT l_orderkey FROM lineitem GROUP BY 1 HAVING sum(l_quantity) > 300)
GROUP BY ALL
ORDER BY o_totalprice DESC, o_orderdate, o_orderkey
LIMIT 100;
-- 19. The sales of three ranges of parts that were flown and handed over. Each branch repeats the join's condition.
SELECT sum(l_extendedprice * (1 - l_discount)) AS net
FROM lineitem
CROSS JOIN part
WHERE p_partkey = l_partkey AND l_shipinstruct = 'DELIVER IN PERSON' AND l_shipmode IN ('AIR', 'REG AIR')
    AND p_brand = 'Brand#12' AND p_size BETWEEN 1 AND 5 AND l_quantity BETWEEN 1 AND 11
    AND p_container IN ('SM BOX', 'SM CASE', 'SM PACK', 'SM PKG')
  OR p_partkey = l_partkey AND l_shipinstruct = 'DELIVER IN PERSON' AND l_shipmode IN ('AIR', 'REG AIR')
    AND p_brand = 'Brand#23' AND p_size BETWEEN 1 AND 10 AND l_quantity BETWEEN 10 AND 20
    AND p_container IN ('MED BAG', 'MED BOX', 'MED PACK', 'MED PKG')
  OR p_partkey = l_partkey AND l_shipinstruct = 'DELIVER IN PERSON' AND l_shipmode IN ('AIR', 'REG AIR')
    AND p_brand = 'Brand#34' AND p_size BETWEEN 1 AND 15 AND l_quantity BETWEEN 20 AND 30
    AND p_container IN ('LG BOX', 'LG CASE', 'LG PACK', 'LG PKG');
-- 20. The Canadian suppliers who hold more of some forest part than half of what they shipped in a year.
SELECT s_name, s_address
FROM supplier
JOIN nation ON n_nationkey = s_nationkey
WHERE n_name = 'CANADA' AND s_suppkey IN (
  SELECT ps_suppkey
  FROM partsupp
  WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'forest%')
    AND ps_availqty > (
      SELECT 0.5 * sum(l_quantity)
      FROM lineitem
      WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey AND l_shipdate BETWEEN DATE '1994-01-01' AND DATE '1994-12-31'))
ORDER BY s_name;
-- 21. The suppliers of one nation who alone were late in a finished order that they shared with others.
SELECT s_name, count(*) AS delays
FROM supplier
JOIN nation ON n_nationkey = s_nationkey
JOIN lineitem own ON own.l_suppkey = s_suppkey
JOIN orders ON o_orderkey = own.l_orderkey
WHERE n_name = 'SAUDI ARABIA' AND o_orderstatus = 'F' AND own.l_receiptdate > own.l_commitdate
  AND EXISTS (SELECT 1 FROM lineitem other WHERE other.l_orderkey = own.l_orderkey AND other.l_suppkey <> own.l_suppkey)
  AND NOT EXISTS (
    SELECT 1 FROM lineitem other
    WHERE other.l_orderkey = own.l_orderkey AND other.l_suppkey <> own.l_suppkey AND other.l_receiptdate > other.l_commitdate)
GROUP BY s_name
ORDER BY delays DESC, s_name
LIMIT 100;
-- 22. The well-off customers in seven countries who have never ordered.
SELECT left(c_phone, 2) AS country, count(*) AS customers, sum(c_acctbal) AS balance
FROM customer
WHERE left(c_phone, 2) IN ('13', '17', '18', '23', '29', '30', '31')
  AND c_acctbal > (
    SELECT avg(c_acctbal) FROM customer WHERE c_acctbal > 0 AND left(c_phone, 2) IN ('13', '17', '18', '23', '29', '30', '31'))
  AND NOT EXISTS (SELECT 1 FROM orders WHERE o_custkey = c_custkey)
GROUP BY 1
ORDER BY 1;
