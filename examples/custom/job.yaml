# Prints the numbers that pass this program's own component, luhn.
components:
  accounts:
    type: generate
    rows: 20
    columns: {account: CAST(79927398700 + n AS string)}
  checked: {type: luhn, from: accounts, number: account}
  show: {type: file_output, from: checked, path: "-"}
  wrong: {type: discard, from: checked.reject}
