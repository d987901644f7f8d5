package expr

import (
	"fmt"
	"regexp"
	regexpsyntax "regexp/syntax"
	"strings"
)

// regex is a regular expression that first looks for the literal text which every match must have.
type regex struct {
	*regexp.Regexp
	// mayMatch is false only for a text without a match. If the pattern is nothing but a literal, it decides.
	mayMatch func(text string) bool
	decides  bool
}

func compileRegexp(pattern string) (*regex, error) {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("%w (the syntax is RE2's, which has no look-around or back-references)", err)
	}
	tree, err := regexpsyntax.Parse(pattern, regexpsyntax.Perl)
	if err != nil {
		return nil, err
	}
	re := &regex{Regexp: compiled}
	re.mayMatch, re.decides = literalTest(tree)
	return re, nil
}

func literalTest(tree *regexpsyntax.Regexp) (test func(text string) bool, decides bool) {
	parts := sequenceOf(tree)
	atStart := parts[0].Op == regexpsyntax.OpBeginText
	atEnd := parts[len(parts)-1].Op == regexpsyntax.OpEndText
	parts = parts[bit(atStart) : len(parts)-int(bit(atEnd))]
	var literal string
	var place int
	for i, part := range parts {
		if part.Op == regexpsyntax.OpLiteral && part.Flags&regexpsyntax.FoldCase == 0 && len(string(part.Rune)) > len(literal) {
			literal, place = string(part.Rune), i
		}
	}
	atStart, atEnd = atStart && place == 0, atEnd && place == len(parts)-1
	decides = literal != "" && len(parts) == 1
	switch {
	case atStart && atEnd && decides:
		return func(text string) bool { return text == literal }, decides
	case atStart:
		return func(text string) bool { return strings.HasPrefix(text, literal) }, decides
	case atEnd:
		return func(text string) bool { return strings.HasSuffix(text, literal) }, decides
	}
	return func(text string) bool { return strings.Contains(text, literal) }, decides
}

// sequenceOf returns the parts that a match has one after the other.
func sequenceOf(tree *regexpsyntax.Regexp) (parts []*regexpsyntax.Regexp) {
	if tree.Op != regexpsyntax.OpConcat && tree.Op != regexpsyntax.OpCapture {
		return []*regexpsyntax.Regexp{tree}
	}
	for _, sub := range tree.Sub {
		parts = append(parts, sequenceOf(sub)...)
	}
	return parts
}

func (re *regex) matches(text string) bool {
	return re.mayMatch(text) && (re.decides || re.MatchString(text))
}

// find returns the bounds of the first match and its groups, or nil.
func (re *regex) find(text string) []int {
	if !re.mayMatch(text) {
		return nil
	}
	return re.FindStringSubmatchIndex(text)
}

func (re *regex) findAll(text string) [][]int {
	if !re.mayMatch(text) {
		return nil
	}
	return re.FindAllStringSubmatchIndex(text, -1)
}
