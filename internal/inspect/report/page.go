package report

import (
	"bytes"
	"embed"
	"html/template"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/verify"
)

//go:embed page.html page.css
var sources embed.FS

// page is what the template sees.
type page struct {
	*Report
	Date string
	// Current is the release that last ran, or nil. Now are the findings about it or the files, and Elsewhere the rest.
	Current        *Release
	Now, Elsewhere []Finding
	LogPicture     *logPicture
	SpacePicture   *spacePicture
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
	content := page{Report: r, Date: time.Now().Format("2006-01-02 15:04 MST"), LogPicture: r.log}
	if i := slices.IndexFunc(r.Releases, func(release Release) bool { return release.LastRan }); i >= 0 {
		content.Current = &r.Releases[i]
	}
	for _, f := range r.Findings {
		// With damaged files, a release's own findings mostly repeat that.
		isCurrent := content.Current != nil && slices.Contains(f.Releases, content.Current.Target.Short()) && r.Verdict == verify.OK
		if f.Releases == nil || isCurrent {
			content.Now = append(content.Now, f)
		} else {
			content.Elsewhere = append(content.Elsewhere, f)
		}
	}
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
