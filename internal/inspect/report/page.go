package report

import (
	"bytes"
	"embed"
	"html/template"
	"strconv"
	"strings"

	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
)

//go:embed page.html page.css
var sources embed.FS

// page is what the template sees.
type page struct {
	*Report
	LogPicture   *logPicture
	SpacePicture *spacePicture
}

// HTML renders the page.
func (r *Report) HTML() ([]byte, error) {
	// The template escapes markup. Control codes, direction marks and bytes that
	// are not UTF-8 pass through it, so text from the files needs line or word too.
	layout, err := template.New("page.html").Funcs(template.FuncMap{
		"line": text.Line, "word": text.Word[string], "size": text.Size, "join": strings.Join,
		"percent": func(share float64) string { return strconv.FormatFloat(share, 'f', 2, 64) + "%" },
		"patches": func(first, last release.Version) release.PatchRange {
			return release.PatchRange{First: first, Last: last}
		},
	}).ParseFS(sources, "*")
	if err != nil {
		return nil, err
	}
	content := page{Report: r, LogPicture: r.log}
	if r.Space != nil {
		content.SpacePicture = drawSpace(r.Space)
	}
	var rendered bytes.Buffer
	err = layout.Execute(&rendered, content)
	return rendered.Bytes(), err
}

// Save writes the page to a new file.
func (r *Report) Save(path string, hook job.Hook) error {
	html, err := r.HTML()
	if err != nil {
		return err
	}
	return newfile.WriteBytes(path, hook, html)
}
