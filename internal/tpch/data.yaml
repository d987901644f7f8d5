# Lines find their part's price and suppliers by the same formulas that make part and partsupp.
params: {dir: null, orders: null, customers: null, parts: null, suppliers: null}
components:
  regions:
    type: generate
    rows: 5
    columns:
      r_regionkey: int(n)
      r_name: elt(n + 1, 'AFRICA', 'AMERICA', 'ASIA', 'EUROPE', 'MIDDLE EAST')
      r_comment: randstr(60)
  nations:
    type: generate
    rows: 25
    columns:
      n_nationkey: int(n)
      n_name: >-
        split('ALGERIA,ARGENTINA,CHINA,FRANCE,EGYPT,ETHIOPIA,BRAZIL,INDIA,GERMANY,IRAN,KENYA,CANADA,INDONESIA,ROMANIA,IRAQ,'
        || 'MOROCCO,PERU,JAPAN,RUSSIA,JORDAN,MOZAMBIQUE,UNITED STATES,VIETNAM,UNITED KINGDOM,SAUDI ARABIA', ',')[int(n)]
      n_regionkey: int(n % 5)
      n_comment: randstr(70)
  suppliers:
    type: generate
    rows: ${suppliers}
    seed: 1
    columns:
      s_suppkey: n + 1
      s_name: format_string('Supplier#%09d', n + 1)
      s_address: randstr(uniform(10, 41))
      s_nationkey: uniform(0, 25)
      s_phone: format_string('%d-%d-%d-%d', s_nationkey + 10, uniform(100, 1000), uniform(100, 1000), uniform(1000, 10000))
      s_acctbal: CAST(uniform(-99999, 1000000) * 0.01 AS decimal(15,2))
      s_comment: randstr(uniform(15, 60)) || if(n % 97 = 0, ' Customer has Complaints ', ' ') || randstr(20)
  customers:
    type: generate
    rows: ${customers}
    seed: 2
    columns:
      c_custkey: n + 1
      c_name: format_string('Customer#%09d', n + 1)
      c_address: randstr(uniform(10, 41))
      c_nationkey: uniform(0, 25)
      c_phone: format_string('%d-%d-%d-%d', c_nationkey + 10, uniform(100, 1000), uniform(100, 1000), uniform(1000, 10000))
      c_acctbal: CAST(uniform(-99999, 1000000) * 0.01 AS decimal(15,2))
      c_mktsegment: elt(uniform(1, 6), 'AUTOMOBILE', 'BUILDING', 'FURNITURE', 'MACHINERY', 'HOUSEHOLD')
      c_comment: randstr(uniform(29, 117))
  parts:
    type: generate
    rows: ${parts}
    seed: 3
    columns:
      p_partkey: n + 1
      p_name: >-
        array_join(transform(sequence(1, 5), i -> coalesce(
        get(array('green', 'forest', 'ivory', 'navy', 'olive', 'plum'), uniform(0, 92)), 'tint' || uniform(0, 86))), ' ')
      p_mfgr: concat('Manufacturer#', uniform(1, 6))
      p_brand: concat('Brand#', right(p_mfgr, 1), uniform(1, 6))
      p_type: >-
        concat_ws(' ', elt(uniform(1, 7), 'STANDARD', 'SMALL', 'MEDIUM', 'LARGE', 'ECONOMY', 'PROMO'),
        elt(uniform(1, 6), 'ANODIZED', 'BURNISHED', 'PLATED', 'POLISHED', 'BRUSHED'),
        elt(uniform(1, 6), 'TIN', 'NICKEL', 'BRASS', 'STEEL', 'COPPER'))
      p_size: uniform(1, 51)
      p_container: >-
        concat_ws(' ', elt(uniform(1, 6), 'SM', 'LG', 'MED', 'JUMBO', 'WRAP'),
        elt(uniform(1, 9), 'CASE', 'BOX', 'BAG', 'JAR', 'PKG', 'PACK', 'CAN', 'DRUM'))
      p_retailprice: CAST((90000 + p_partkey * 7919 % 120000) * 0.01 AS decimal(15,2))
      p_comment: randstr(uniform(5, 23))
  offers:
    type: generate
    rows: ${parts}
    columns: {part: n + 1, choice: "array(0, 1, 2, 3)"}
  each_offer: {type: explode, from: offers, column: choice}
  part_suppliers:
    type: map
    from: each_offer
    columns:
      ps_partkey: part
      ps_suppkey: "(part + part div :suppliers + choice * (:suppliers div 4)) % :suppliers + 1"
      ps_availqty: pmod(hash(part, choice, 1), 9999) + 1
      ps_supplycost: CAST((pmod(hash(part, choice, 2), 99901) + 100) * 0.01 AS decimal(15,2))
      ps_comment: repeat(md5(part || '-' || choice), 2 + pmod(hash(part, choice), 4))
  drafts:
    type: generate
    rows: ${orders}
    seed: 4
    columns:
      o_orderkey: n div 8 * 32 + n % 8 + 1
      o_custkey: "uniform(0, :customers div 3) * 3L + uniform(1, 3)"
      o_orderdate: DATE '1992-01-01' + uniform(0, 2406)
      o_totalprice: CAST(uniform(90000, 50000000) * 0.01 AS decimal(15,2))
      o_orderpriority: elt(uniform(1, 6), '1-URGENT', '2-HIGH', '3-MEDIUM', '4-NOT SPECIFIED', '5-LOW')
      o_clerk: format_string('Clerk#%09d', uniform(1, 1001))
      o_shippriority: 0
      o_comment: >-
        array_join(transform(sequence(1, uniform(3, 10)), i -> elt(uniform(1, 25),
        'special', 'requests', 'boxes', 'late', 'gate', 'pallets', 'call', 'before', 'after', 'noon', 'fragile', 'the',
        'driver', 'waits', 'dock', 'invoice', 'copy', 'signed', 'keep', 'dry', 'upright', 'label', 'north', 'door')), ' ')
      line: sequence(1, uniform(1, 8))
  placed:
    type: map
    from: drafts
    drop: [line]
    add:
      o_orderstatus: CASE WHEN o_orderdate < DATE '1995-03-20' THEN 'F' WHEN o_orderdate < DATE '1995-05-20' THEN 'P' ELSE 'O' END
  each_line: {type: explode, from: drafts, column: line}
  lines:
    type: map
    from: each_line
    columns:
      l_orderkey: o_orderkey
      l_partkey: "pmod(xxhash64(o_orderkey, line, 1), :parts) + 1"
      l_suppkey: "(l_partkey + l_partkey div :suppliers + pmod(hash(o_orderkey, line, 2), 4) * (:suppliers div 4)) % :suppliers + 1"
      l_linenumber: int(line)
      l_quantity: CAST(pmod(hash(o_orderkey, line, 3), 50) + 1 AS decimal(15,2))
      l_extendedprice: CAST(l_quantity * int(90000 + l_partkey * 7919 % 120000) * 0.01 AS decimal(15,2))
      l_discount: CAST(pmod(hash(o_orderkey, line, 4), 11) * 0.01 AS decimal(15,2))
      l_tax: CAST(pmod(hash(o_orderkey, line, 5), 9) * 0.01 AS decimal(15,2))
      l_shipdate: o_orderdate + (pmod(hash(o_orderkey, line, 6), 121) + 1)
      l_commitdate: o_orderdate + (pmod(hash(o_orderkey, line, 7), 61) + 30)
      l_receiptdate: l_shipdate + (pmod(hash(o_orderkey, line, 8), 30) + 1)
      l_returnflag: if(l_receiptdate > DATE '1995-06-17', 'N', if(hash(o_orderkey, line, 9) < 0, 'R', 'A'))
      l_linestatus: if(l_shipdate > DATE '1995-06-17', 'O', 'F')
      l_shipinstruct: elt(pmod(hash(o_orderkey, line, 10), 4) + 1, 'DELIVER IN PERSON', 'COLLECT COD', 'NONE', 'TAKE BACK RETURN')
      l_shipmode: elt(pmod(hash(o_orderkey, line, 11), 7) + 1, 'REG AIR', 'AIR', 'RAIL', 'SHIP', 'TRUCK', 'MAIL', 'FOB')
      l_comment: substring(o_comment, int(line), 27)
  region: {type: file_output, from: regions, path: "${dir}/region.parquet"}
  nation: {type: file_output, from: nations, path: "${dir}/nation.parquet"}
  supplier: {type: file_output, from: suppliers, path: "${dir}/supplier.parquet"}
  customer: {type: file_output, from: customers, path: "${dir}/customer.parquet"}
  part: {type: file_output, from: parts, path: "${dir}/part.parquet"}
  partsupp: {type: file_output, from: part_suppliers, path: "${dir}/partsupp.parquet"}
  orders: {type: file_output, from: placed, path: "${dir}/orders.parquet"}
  lineitem: {type: file_output, from: lines, path: "${dir}/lineitem.parquet"}
