package report

// ink is a CSS class that colours a bar and its legend.
type ink string

const (
	inkStrong   ink = "strong"
	inkMild     ink = "mild"
	inkOther    ink = "other"
	inkFaint    ink = "faint"
	inkBlank    ink = "blank"
	inkEstimate ink = "estimate"
	inkBad      ink = "bad"
	inkWarn     ink = "warn"
)

// bar is a stretch of a lane. Its place is in percent of the lane's width, so
// that a picture fits any screen while its text keeps its size.
type bar struct {
	Start, Width float64
	Ink          ink
	Title        string
}

// lane is one labelled row of a picture.
type lane struct {
	Label, Note string
	Bars        []bar
}

// percent is never outside 0 to 100, whatever damage has made of the numbers.
func percent(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(100*part/whole, 0), 100)
}
