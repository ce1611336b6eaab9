import { LabIcon } from "@jupyterlab/ui-components";

/** Three sliders. */
export const tuneIcon = new LabIcon({
  name: "tune-magic:sliders",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <g class="jp-icon3 jp-icon-selectable" fill="#616161">
      <path d="M2 4h20v2H2zM2 11h20v2H2zM2 18h20v2H2z"/>
      <circle cx="16" cy="5" r="3"/><circle cx="7" cy="12" r="3"/><circle cx="13" cy="19" r="3"/>
    </g></svg>`,
});
