# Cases for quickstart.yaml. They need no server: jobrun test jobs/quickstart.yaml
cases:
  - name: big orders are priced, and small ones left out
    given:
      orders:
        - {id: 1, symbol: ACME, qty: 200, price: 10.255, trader: {id: 7, desk: rates}}
        - {id: 2, symbol: ACME, qty: 99, price: 10}
    expect:
      to_jms:
        - {id: 1, symbol: ACME, notional: 2051.0, desk: rates}

  - name: min_qty moves the line
    params: {min_qty: 50}
    given:
      orders: [{id: 2, symbol: ACME, qty: 99, price: 10}]
    expect:
      priced: [{id: 2, notional: 990.0}]

  - name: an order needs an id
    given:
      orders: [{symbol: ACME, qty: 500}]
    expect:
      orders.reject: [{reason: id}]
      to_nats: []
