package schema

// Used is the set of columns, and of fields inside struct columns, that later
// steps read. A nil *Used means all of them; new(Used) means none.
//
// A batch always has every column of its schema, but one that is not used may
// be all null, which costs nothing to build or to filter.
type Used struct {
	fields map[string]*Used
}

// Has reports whether any part of the named column is used.
func (u *Used) Has(name string) bool {
	if u == nil {
		return true
	}
	_, ok := u.fields[name]
	return ok
}

// Field returns the used fields of a struct column.
func (u *Used) Field(name string) *Used {
	if u == nil {
		return nil
	}
	if inner, ok := u.fields[name]; ok {
		return inner
	}
	return new(Used)
}

// UsePath returns the set that holds one whole column or nested field.
func UsePath(path ...string) *Used {
	if len(path) == 0 {
		return nil
	}
	return &Used{fields: map[string]*Used{path[0]: UsePath(path[1:]...)}}
}

// Union returns what any of the sets uses. None of them is changed.
func (u *Used) Union(others ...*Used) *Used {
	all := &Used{fields: map[string]*Used{}}
	for _, set := range append([]*Used{u}, others...) {
		if set == nil {
			return nil
		}
		for name, inner := range set.fields {
			all.fields[name] = all.Field(name).Union(inner)
		}
	}
	return all
}
