package bench

import (
	"fmt"
	"html"
	"os"
	"strings"
)

// A chartBar is a measured ratio and its target.
type chartBar struct {
	label         string
	ratio, target float64
}

// writePlot writes bars as an SVG file, scaled so that all targets align on one vertical line.
func writePlot(file string, bars []chartBar) error {
	const labelWidth, targetWidth, maxTargetMultiple, rowHeight, topMargin = 400, 180, 2.0, 22, 30
	height := topMargin + rowHeight*len(bars)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="900" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
`, height+10)
	for i, b := range bars {
		y := topMargin + rowHeight*i
		width := targetWidth * min(b.ratio/b.target, maxTargetMultiple)
		color := "#2a7f62"
		if b.ratio < b.target {
			color = "#c8402f"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/><text x="%.0f" y="%d">%.2f of %g</text>
`, labelWidth-8, y+13, html.EscapeString(b.label), labelWidth, y, width, color, labelWidth+max(width, targetWidth)+6, y+13, b.ratio, b.target)
	}
	fmt.Fprintf(&svg, `<path d="M%d %d V%d" stroke="black"/><text x="%[1]d" y="%[4]d" text-anchor="middle">target</text>
</svg>
`, labelWidth+targetWidth, topMargin-6, height, topMargin-12)
	return os.WriteFile(file, []byte(svg.String()), 0o644)
}
