package jobfile

import "strings"

// Surroundings are what a job file takes from the process that loads it. Loading notes
// them here, and uses those that are noted already, so another machine reads the same job.
// They may hold secrets.
type Surroundings struct {
	WorkingDir string
	// Values has each ${env:...} and ${file:...} by the text between its braces, and the sizes by which queries order their joins.
	Values map[string]string
}

func (s *Surroundings) workingDir(own string) string {
	if s == nil {
		return own
	}
	if s.WorkingDir == "" {
		s.WorkingDir = own
	}
	return s.WorkingDir
}

func (s *Surroundings) variable(name string, lookUp func(string) (string, error)) (string, error) {
	if !strings.HasPrefix(name, "env:") && !strings.HasPrefix(name, "file:") {
		return lookUp(name)
	}
	return s.noted(name, lookUp)
}

func (s *Surroundings) noted(name string, lookUp func(string) (string, error)) (string, error) {
	if s == nil {
		return lookUp(name)
	}
	if value, noted := s.Values[name]; noted {
		return value, nil
	}
	value, err := lookUp(name)
	if err != nil {
		return "", err
	}
	if s.Values == nil {
		s.Values = map[string]string{}
	}
	s.Values[name] = value
	return value, nil
}
