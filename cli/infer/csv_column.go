package infer

import (
	"bytes"
	"slices"

	"github.com/jobrun/jobrun/internal/codec/csv"
)

// csvColumn gathers what a column's cells show. A file has one decimal mark and one null
// text, and neither is known before its end, so the column keeps a reading for each mark.
type csvColumn struct {
	point, comma values
	// marked says that some number has a point or comma, and proven that one shows which is the decimal mark.
	marked, proven bool
	grouped        bool // some number has a space or apostrophe between its digits
	adorned        bool // some number needs number_format
	endsInPlus     bool // as $150,000+ does, which is a sign only beside negative numbers
	currencies     []string
	nullWords      []string
	unquoted       bool // some value other than a null word has no quotes
	scratch        []byte
}

func addOnce(list []string, text []byte) []string {
	if slices.Contains(list, string(text)) {
		return list
	}
	return append(list, string(text))
}

func (c *csvColumn) add(cell csv.Cell) {
	text := bytes.TrimSpace(cell.Text)
	if len(text) == 0 {
		return
	}
	if !cell.Quoted && csv.IsNullWord(cell.Text) {
		c.nullWords = addOnce(c.nullWords, cell.Text)
		return
	}
	c.unquoted = c.unquoted || !cell.Quoted
	if c.point.isText() && c.comma.isText() {
		return
	}
	if _, rest := cutDigits(text); len(rest) == 0 {
		c.point.add(text, anyKind)
		c.comma.add(text, anyKind)
		return
	}
	withPoint, withComma := c.addNumber(&c.point, text, '.'), c.addNumber(&c.comma, text, ',')
	if !withPoint {
		c.point.add(text, anyKind)
	}
	if !withComma {
		c.comma.allow(0)
	}
	if withPoint || withComma {
		c.noteSpelling(text)
	}
}

// addNumber adds text to a reading if it is a number with that decimal mark.
func (c *csvColumn) addNumber(reading *values, text []byte, mark byte) (ok bool) {
	if reading.isText() {
		return false
	}
	c.scratch, ok = appendNumber(c.scratch[:0], text, mark)
	if ok {
		reading.add(c.scratch, anyKind)
	}
	return ok
}

// appendNumber spells a number plainly, as the reader does under number_format: accounting.
func appendNumber(dst, text []byte, mark byte) ([]byte, bool) {
	if amount, ok := csv.CutAmount(text); ok && amount.Adorned {
		text = amount.Digits
		if amount.Negative {
			dst = append(dst, '-')
		}
	}
	dst, ok := csv.AppendPlainNumber(dst, text, mark)
	_, numeric := cutNumber(dst)
	return dst, ok && numeric
}

func (c *csvColumn) noteSpelling(text []byte) {
	amount, ok := csv.CutAmount(text)
	if !ok {
		return
	}
	c.adorned = c.adorned || amount.Adorned
	c.endsInPlus = c.endsInPlus || bytes.HasSuffix(text, []byte{'+'})
	if amount.Currency != nil {
		c.currencies = addOnce(c.currencies, amount.Currency)
	}
	mark, sure := csv.MarkOf(amount.Digits)
	c.marked = c.marked || mark != 0
	// 10.100.200 would prove a decimal comma, but it may as well be a version or an address.
	c.proven = c.proven || sure && mark != 0 && (mark == '.' || bytes.IndexByte(amount.Digits, ',') >= 0)
	c.grouped = c.grouped || bytes.ContainsFunc(amount.Digits, func(r rune) bool { return r > 0x7f || r == ' ' || r == '\'' })
}

func (c *csvColumn) isEmpty() bool { return !c.point.seen && len(c.nullWords) == 0 }

// proves returns the decimal mark that the column's numbers have for certain, or 0.
func (c *csvColumn) proves() byte {
	switch {
	case c.proven && c.point.possible&isNumber != 0:
		return '.'
	case c.proven && c.comma.possible&isNumber != 0:
		return ','
	}
	return 0
}

// choose returns the column's type under a decimal mark, which is 0 if the file does not show it. It leaves null words aside.
func (c *csvColumn) choose(mark byte) (name, remark string) {
	reading := &c.point
	if mark == ',' && c.marked {
		reading = &c.comma
	}
	numeric := (c.point.possible|c.comma.possible)&isNumber != 0
	switch {
	case !numeric:
		return c.point.choose(true)
	case c.endsInPlus && !reading.has(hasMinus):
		return "string", `a plus after a number may mean "or more"`
	case len(c.currencies) > 1:
		return "string", "amounts in several currencies"
	case (c.adorned || c.grouped) && !c.marked && c.currencies == nil: // (3) and 555 123 456 are not clearly numbers
		return "string", ""
	case c.marked && mark == 0:
		return "string", `is 1.234 or 1,234 above a thousand? To read numbers, declare a double and set decimal to "." or ","`
	case reading.isText():
		return "string", "its numbers do not have the decimal mark of the rest of the file"
	}
	name, remark = reading.choose(true)
	if c.currencies != nil && name != "string" {
		remark = "in " + c.currencies[0]
	}
	return name, remark
}

// decimalMark returns the mark that most columns prove, or else that goes with the delimiter, or else 0.
func decimalMark(columns []csvColumn, delimiter string) byte {
	votes := map[byte]int{}
	for i := range columns {
		votes[columns[i].proves()]++
	}
	points, commas := votes['.'], votes[',']
	switch {
	case commas > points || commas == points && commas > 0 && delimiter == ";":
		return ','
	case points > 0 || delimiter == ",":
		return '.'
	}
	return 0
}

// nullText returns the word that keeps the most columns from being strings. It
// passes over one that may be a value of a string column, as NA is for Namibia.
func nullText(columns []csvColumn, mark byte) (best string) {
	gain, isValue := map[string]int{}, map[string]bool{}
	var words []string
	for i := range columns {
		c := &columns[i]
		name, _ := c.choose(mark)
		for _, word := range c.nullWords {
			if name != "string" && len(c.nullWords) == 1 {
				gain[word]++
				words = append(words, word)
			} else if name == "string" && c.unquoted && word != `\N` && word != "NULL" {
				isValue[word] = true
			}
		}
	}
	for _, word := range words {
		if !isValue[word] && gain[word] > gain[best] {
			best = word
		}
	}
	return best
}
