package cli

import "io"

// WriteManPage writes the manual page, made from the commands' own help.
func WriteManPage(w io.Writer) error {
	page, err := new(app).root().ToManWithSection(1)
	if err == nil {
		_, err = io.WriteString(w, page)
	}
	return err
}
