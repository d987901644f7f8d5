package xlsx

import (
	"fmt"
	"strconv"
	"strings"
)

// area is a rectangle of cells. Rows count from 1 and columns from 0, and the bounds are part of it.
type area struct{ top, left, bottom, right int }

var wholeSheet = area{1, 0, mostRows, mostColumns - 1}

// cutColumn reads the letters of a reference such as AB12. Without any, the column is -1.
func cutColumn(reference []byte) (column int, rest []byte) {
	for len(reference) > 0 && reference[0]&^0x20-'A' < 26 && column <= mostColumns {
		column, reference = column*26+int(reference[0]&^0x20-'A')+1, reference[1:]
	}
	return column - 1, reference
}

// wholeNumber reads up to nine digits, or returns -1.
func wholeNumber(digits []byte) (n int) {
	if len(digits) == 0 || len(digits) > 9 {
		return -1
	}
	for _, c := range digits {
		if c-'0' > 9 {
			return -1
		}
		n = n*10 + int(c-'0')
	}
	return n
}

// parseArea reads B3:F20, in which any part may be left open: B3:F, B:F, 3:20 or B3.
func parseArea(text string) (area, error) {
	from, to, _ := strings.Cut(strings.ReplaceAll(text, "$", ""), ":")
	corner := func(text string, row, column *int) bool {
		letters, digits := cutColumn([]byte(strings.TrimSpace(text)))
		if letters >= 0 {
			*column = letters
		}
		if len(digits) > 0 {
			*row = wholeNumber(digits)
		}
		return *column < mostColumns && 1 <= *row && *row <= mostRows
	}
	a := wholeSheet
	if !corner(from, &a.top, &a.left) || !corner(to, &a.bottom, &a.right) || a.top > a.bottom || a.left > a.right {
		return a, fmt.Errorf("%q is not a range of cells, such as B3:F20, B3:F or B3", text)
	}
	return a, nil
}

func (a area) has(row, column int) bool {
	return a.top <= row && row <= a.bottom && a.left <= column && column <= a.right
}

func appendColumnName(dst []byte, column int) []byte {
	if column >= 26 {
		dst = appendColumnName(dst, column/26-1)
	}
	return append(dst, 'A'+byte(column%26))
}

// CellName returns a reference such as B3. A column below 0 stands for the whole row.
func CellName(row, column int) string {
	if column < 0 {
		return strconv.Itoa(row)
	}
	return string(appendColumnName(nil, column)) + strconv.Itoa(row)
}
