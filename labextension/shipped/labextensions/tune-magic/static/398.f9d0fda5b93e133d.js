"use strict";(self.rspackChunktune_magic_panel=self.rspackChunktune_magic_panel||[]).push([[398],{386(t,e,r){var a=r(601),i=r.n(a),n=r(314),o=(r.n(n))()(i());o.push([t.id,`/* src/style/theme.css */
.tm-panel {
  --tm-text: var(--jp-ui-font-color1, #212121);
  --tm-surface: var(--jp-layout-color1, #fff);
  --tm-muted: color-mix(in srgb, var(--tm-text) 72%, var(--tm-surface));
  --tm-line: color-mix(in srgb, var(--tm-text) 16%, var(--tm-surface));
  --tm-tint: color-mix(in srgb, var(--tm-text) 5%, var(--tm-surface));
  --tm-blue: var(--jp-brand-color1, #1976d2);
  --tm-green: var(--jp-success-color1, #388e3c);
  --tm-amber: var(--jp-warn-color1, #f57c00);
  --tm-red: var(--jp-error-color1, #d32f2f);
  --tm-size: var(--jp-ui-font-size1, 13px);
  --tm-code: var(--jp-code-font-family, ui-monospace, Menlo, Consolas, monospace);
  container-type: inline-size;
  isolation: isolate;
  box-sizing: border-box;
  width: 100%;
  margin: 4px 0;
  overflow: hidden;
  border: 1px solid var(--tm-line);
  border-radius: 6px;
  background: var(--tm-surface);
  color: var(--tm-text);
  font: var(--tm-size) / 1.4 var(--jp-ui-font-family, system-ui, sans-serif);
  font-variant-numeric: tabular-nums;
}
.tm-panel * {
  box-sizing: border-box;
}
.tm-panel [hidden] {
  display: none !important;
}
.tm-panel :is(code, pre) {
  font: 0.92em / 1.45 var(--tm-code);
}
.tm-panel pre {
  margin: 0;
  white-space: pre-wrap;
  word-break: normal;
  overflow-wrap: anywhere;
}
.tm-muted,
.tm-reason {
  color: var(--tm-muted);
}
.tm-message {
  --tm-hue: var(--tm-blue);
  padding: 5px 10px;
  border-left: 3px solid var(--tm-hue);
  background: color-mix(in srgb, var(--tm-hue) 11%, var(--tm-surface));
  white-space: pre-wrap;
  overflow-wrap: anywhere;
}
.tm-message[data-level=warning] {
  --tm-hue: var(--tm-amber);
}
.tm-message[data-level=error] {
  --tm-hue: var(--tm-red);
}

/* src/style/states.css */
.tm-panel [data-state] {
  --tm-hue: var(--tm-muted);
  --tm-shape: circle(22%);
  --tm-fill: var(--tm-hue);
  --tm-pale: color-mix(in srgb, var(--tm-hue) 40%, var(--tm-surface));
}
.tm-panel {
  --tm-play: polygon(12% 0, 100% 50%, 12% 100%);
  --tm-pause: polygon(10% 0, 40% 0, 40% 100%, 60% 100%, 60% 0, 90% 0, 90% 100%, 10% 100%);
  --tm-stop: inset(8%);
}
.tm-panel [data-state=RUNNING] {
  --tm-hue: var(--tm-blue);
  --tm-shape: var(--tm-play);
  --tm-fill:
    repeating-linear-gradient(
      120deg,
      var(--tm-hue) 0 4px,
      var(--tm-pale) 4px 7px);
}
.tm-panel [data-state=DONE] {
  --tm-hue: var(--tm-green);
  --tm-shape: polygon(0 56%, 15% 41%, 36% 62%, 85% 8%, 100% 23%, 36% 92%);
}
.tm-panel [data-state=PRUNED] {
  --tm-hue: #8e6bbf;
  --tm-shape: inset(38% 0);
  --tm-fill: linear-gradient(var(--tm-pale) 50%, var(--tm-hue) 0);
}
.tm-panel [data-state=KILLED] {
  --tm-shape: var(--tm-stop);
  --tm-fill:
    repeating-linear-gradient(
      0deg,
      var(--tm-hue) 0 2px,
      var(--tm-pale) 2px 3px);
}
.tm-panel :is([data-state=FAILED], [data-state=UNREADABLE]) {
  --tm-hue: var(--tm-red);
  --tm-shape: polygon( 16% 0, 50% 34%, 84% 0, 100% 16%, 66% 50%, 100% 84%, 84% 100%, 50% 66%, 16% 100%, 0 84%, 34% 50%, 0 16% );
  --tm-fill: repeating-conic-gradient(var(--tm-hue) 0 25%, var(--tm-pale) 0 50%) 0 0 / 4px 4px;
}
.tm-panel [data-state=PAUSED] {
  --tm-hue: var(--tm-amber);
  --tm-shape: var(--tm-pause);
  --tm-fill:
    repeating-linear-gradient(
      90deg,
      var(--tm-hue) 0 3px,
      var(--tm-pale) 3px 5px);
}
.tm-panel [data-state=INTERRUPTED] {
  --tm-hue: var(--tm-amber);
  --tm-shape: polygon(65% 0, 10% 58%, 44% 58%, 35% 100%, 90% 40%, 56% 40%);
}
.tm-panel [data-state=PENDING] {
  --tm-fill: var(--tm-line);
}
.tm-panel [data-state="NOT STARTED"] {
  --tm-fill: var(--tm-tint);
}
.tm-state {
  display: inline-block;
  flex: none;
  padding: 1px 8px 1px 7px;
  border-radius: 10px;
  background: color-mix(in srgb, var(--tm-hue) 14%, transparent);
  color: color-mix(in srgb, var(--tm-hue) 65%, var(--tm-text));
  font-size: 0.85em;
  font-weight: 600;
  white-space: nowrap;
}
.tm-state::before {
  content: "";
  display: inline-block;
  width: 0.75em;
  height: 0.75em;
  margin-right: 5px;
  background: currentcolor;
  clip-path: var(--tm-shape);
}

/* src/style/buttons.css */
.tm-panel {
  --tm-wide: calc(6.2 * var(--tm-size));
  --tm-narrow: calc(4.6 * var(--tm-size));
}
.tm-panel button {
  color: inherit;
  font: inherit;
  cursor: pointer;
}
.tm-panel :is(button, summary, .tm-controls):focus-visible {
  outline: 2px solid var(--tm-blue);
  outline-offset: 1px;
}
.tm-panel .tm-button {
  display: inline-flex;
  align-items: center;
  justify-content: center;
  gap: 5px;
  height: 24px;
  padding: 0 8px;
  border: 1px solid var(--tm-line);
  border-radius: 4px;
  background: var(--tm-surface);
  font-size: 0.92em;
  white-space: nowrap;
}
.tm-panel .tm-button:hover:not([aria-disabled=true]) {
  border-color: currentcolor;
  color: var(--tm-blue);
}
.tm-panel .tm-button[data-action=kill]:hover:not([aria-disabled=true]) {
  color: var(--tm-red);
}
.tm-panel .tm-button[aria-disabled=true] {
  opacity: 0.55;
  cursor: default;
}
.tm-panel .tm-button[aria-busy=true] {
  opacity: 1;
  cursor: progress;
  animation: tm-pulse 0.6s infinite alternate;
}
.tm-controls {
  display: grid;
  grid-template-columns: var(--tm-wide) var(--tm-narrow);
  justify-content: end;
  gap: 4px;
  min-height: 24px;
}
.tm-controls:has([data-action=resume]:not([hidden]) + [data-action=pause]:not([hidden])) {
  grid-template-columns: var(--tm-wide) var(--tm-wide) var(--tm-narrow);
}
.tm-panel .tm-controls .tm-button {
  padding: 0;
}
.tm-button[data-action]::before {
  content: "";
  width: 0.72em;
  height: 0.72em;
  background: currentcolor;
}
.tm-button[data-action=resume]::before {
  clip-path: var(--tm-play);
}
.tm-button[data-action=pause]::before {
  clip-path: var(--tm-pause);
}
.tm-button[data-action=kill] {
  grid-column: -2;
}
.tm-button[data-action=kill]::before {
  clip-path: var(--tm-stop);
}
.tm-button[aria-busy=true]::before {
  display: none;
}
.tm-feedback {
  display: flex;
  align-items: baseline;
  justify-content: space-between;
  gap: 12px;
}
.tm-panel .tm-dismiss {
  flex: none;
  padding: 0;
  border: 0;
  background: none;
  text-decoration: underline;
}
@keyframes tm-pulse {
  to {
    opacity: 0.5;
  }
}
@media (prefers-reduced-motion: reduce) {
  .tm-panel .tm-button[aria-busy=true] {
    animation: none;
    opacity: 0.55;
  }
}
@container (width < 560px) {
  .tm-trials {
    --tm-wide: 28px;
    --tm-narrow: 28px;
  }
  .tm-actions .tm-button-label {
    display: none;
  }
  .tm-actions .tm-button[aria-busy=true]::before {
    display: block;
  }
}

/* src/style/overview.css */
.tm-overview,
.tm-entry {
  display: grid;
  grid-template-columns: minmax(0, 1fr);
  gap: 8px;
  padding: 10px 12px;
}
.tm-heading {
  display: grid;
  grid-template-columns: minmax(0, 1fr) auto;
  align-items: start;
  gap: 6px 12px;
}
.tm-heading .tm-feedback {
  grid-column: 1 / -1;
}
.tm-title,
.tm-counts,
.tm-best {
  display: flex;
  flex-wrap: wrap;
  align-items: baseline;
  gap: 2px 10px;
  overflow-wrap: anywhere;
}
.tm-name {
  font-size: 1.2em;
}
.tm-title > :empty,
.tm-best > :empty,
.tm-notices:empty {
  display: none;
}
.tm-bar {
  display: flex;
  gap: 1px;
  height: 8px;
  margin-bottom: 5px;
  overflow: hidden;
  border-radius: 4px;
}
.tm-segment {
  min-width: 3px;
  background: var(--tm-fill);
}
.tm-count {
  color: var(--tm-muted);
  white-space: nowrap;
}
.tm-count::before {
  content: "";
  display: inline-block;
  width: 9px;
  height: 9px;
  margin: 0 5px 0 2px;
  border-radius: 2px;
  background: var(--tm-fill);
  box-shadow: 0 0 0 1px var(--tm-line);
}
.tm-best {
  line-height: 22px;
}
.tm-best-label::before,
.tm-leader .tm-id::before {
  content: "";
  display: inline-block;
  width: 0.9em;
  height: 0.9em;
  margin: 0 5px -1px 0;
  background: var(--tm-amber);
  clip-path: polygon(50% 0, 63% 34%, 100% 36%, 71% 59%, 81% 95%, 50% 75%, 19% 95%, 29% 59%, 0 36%, 37% 34%);
}
.tm-config {
  display: contents;
}
.tm-setting {
  max-width: 100%;
  padding: 0 6px;
  overflow: hidden;
  border-radius: 4px;
  background: var(--tm-tint);
  text-overflow: ellipsis;
  white-space: nowrap;
}
.tm-notices {
  display: grid;
  gap: 4px;
}
.tm-footer {
  display: flex;
  flex-wrap: wrap;
  align-items: baseline;
  justify-content: space-between;
  gap: 4px 12px;
  padding: 6px 12px;
  border-top: 1px solid var(--tm-line);
  color: var(--tm-muted);
  overflow-wrap: anywhere;
}
.tm-empty {
  padding: 12px;
  border-top: 1px solid var(--tm-line);
  color: var(--tm-muted);
}
.tm-panel .tm-example {
  margin-top: 8px;
  padding: 8px 10px;
  border-radius: 4px;
  background: var(--tm-tint);
  color: var(--tm-text);
}
.tm-store {
  padding: 8px 12px;
  background: var(--tm-tint);
  overflow-wrap: anywhere;
}
.tm-entry {
  gap: 5px;
  border-top: 1px solid var(--tm-line);
}

/* src/style/trials.css */
.tm-scroll {
  container-type: inline-size;
  max-height: 700px;
  overflow: auto;
  border-top: 1px solid var(--tm-line);
  scroll-padding-top: 32px;
}
.tm-trials {
  width: 100%;
  border-spacing: 0;
  font: inherit;
  color: inherit;
}
.tm-trials :is(th, td) {
  padding: 0 10px;
  background: var(--tm-row, var(--tm-surface));
  font-weight: normal;
  text-align: left;
  white-space: nowrap;
}
.tm-trials thead th {
  --tm-row: var(--tm-tint);
  position: sticky;
  top: 0;
  z-index: 2;
  height: 28px;
  color: var(--tm-muted);
  font-size: 0.92em;
  font-weight: 600;
}
.tm-row > * {
  height: 33px;
  border-top: 1px solid var(--tm-line);
}
.tm-row:hover {
  --tm-row: var(--tm-tint);
}
.tm-trials :is(.tm-id, .tm-objective, .tm-actions) {
  position: sticky;
  z-index: 1;
}
.tm-trials thead :is(.tm-id, .tm-objective, .tm-actions) {
  z-index: 3;
}
@supports (animation-timeline: scroll()) {
  .tm-trials :is(.tm-objective, .tm-actions) {
    animation: tm-covering linear;
    animation-timeline: scroll(nearest inline);
  }
}
@keyframes tm-covering {
  0%, 95% {
    box-shadow: -3px 0 3px -1px var(--tm-line);
  }
}
.tm-trials .tm-id {
  left: 0;
  width: 1px;
  min-width: 4em;
  text-align: right;
}
.tm-trials .tm-actions {
  right: 0;
  width: 1px;
  padding-right: 12px;
}
.tm-trials :is(.tm-step, .tm-metrics-cell) {
  text-align: right;
}
.tm-trials .tm-objective {
  right: calc(var(--tm-wide) + var(--tm-narrow) + 4px + 21px);
  color: var(--tm-text);
  font-weight: 600;
}
.tm-value {
  display: inline-block;
  max-width: 18em;
  overflow: hidden;
  text-overflow: ellipsis;
  vertical-align: bottom;
}
.tm-status {
  display: grid;
  grid-template-columns: 7.2em minmax(9em, 1fr);
  align-items: center;
  justify-items: start;
}
.tm-status .tm-reason {
  display: -webkit-box;
  contain: inline-size;
  width: 100%;
  overflow: hidden;
  font-size: 0.85em;
  line-height: 1.2;
  white-space: normal;
  -webkit-box-orient: vertical;
  -webkit-line-clamp: 2;
}
.tm-trials .tm-state-column {
  width: 30%;
}
.tm-row-below:not(:has(.tm-below > :not([hidden]))) {
  display: none;
}
.tm-trials .tm-row-below > td {
  padding: 0;
}
.tm-below {
  position: sticky;
  left: 0;
  display: grid;
  grid-template-columns: minmax(0, 1fr);
  gap: 4px;
  width: 100cqw;
  padding: 0 12px 8px;
}
.tm-workers {
  color: var(--tm-muted);
  font-size: 0.85em;
  line-height: 1.4;
  text-align: left;
  white-space: pre-wrap;
}
.tm-failure {
  padding: 6px 10px;
  border-left: 3px solid var(--tm-red);
  background: color-mix(in srgb, var(--tm-red) 9%, var(--tm-surface));
}
.tm-failure summary {
  width: fit-content;
  margin-top: 3px;
  color: var(--tm-muted);
  cursor: pointer;
}
.tm-panel .tm-traceback {
  max-height: 22em;
  margin-top: 4px;
  overflow: auto;
}
.tm-pager {
  display: flex;
  flex-wrap: wrap;
  align-items: baseline;
  justify-content: end;
  gap: 4px;
  margin-left: auto;
  color: var(--tm-text);
}
.tm-position {
  margin-right: 6px;
  color: var(--tm-muted);
}
.tm-pager .tm-feedback {
  flex-basis: 100%;
}

/* src/style/index.css */

/* src/lab/index.css */
.tm-saved-note {
  margin: 4px 0 6px;
  padding: 4px 10px;
  border-left: 3px solid var(--jp-border-color1);
  color: var(--jp-ui-font-color2);
  font: var(--jp-ui-font-size1) / 1.4 var(--jp-ui-font-family);
}
.tm-served.tm-tab {
  overflow: auto;
  background: var(--jp-layout-color1);
}
.tm-tab > .tm-panel {
  margin: 0;
  border: 0;
  border-radius: 0;
}
.tm-status {
  display: flex;
  align-items: center;
  gap: 4px;
  height: var(--jp-statusbar-height);
  padding: 0 4px;
  border: 0;
  background: none;
  color: var(--jp-ui-font-color1);
  font: var(--jp-ui-font-size1) var(--jp-ui-font-family);
  white-space: nowrap;
  cursor: pointer;
}
.tm-status svg,
.tm-side-again svg {
  display: block;
}
.tm-sidebar {
  min-width: var(--jp-sidebar-min-width);
  height: 100%;
}
.tm-sidebar > .tm-panel {
  display: flex;
  flex-direction: column;
  height: 100%;
  margin: 0;
  border: 0;
  border-radius: 0;
}
.tm-side-header {
  display: flex;
  align-items: center;
  justify-content: space-between;
  padding: 4px 6px 4px 12px;
  border-bottom: 1px solid var(--tm-line);
}
.tm-side-header h2 {
  margin: 0;
  font-size: var(--jp-ui-font-size0);
  font-weight: 600;
  letter-spacing: 1px;
  text-transform: uppercase;
}
.tm-side-again {
  padding: 4px;
  border: 0;
  border-radius: 3px;
  background: none;
  cursor: pointer;
}
.tm-side-filter {
  margin: 8px 12px 0;
  padding: 4px 8px;
  border: 1px solid var(--tm-line);
  border-radius: 3px;
  background: var(--tm-surface);
  color: inherit;
  font: inherit;
}
.tm-side-problem {
  padding: 6px 12px;
  background: color-mix(in srgb, var(--tm-red) 14%, var(--tm-surface));
}
.tm-side-body {
  flex: 1;
  overflow-y: auto;
}
.tm-side-store,
.tm-side-name,
.tm-side-remark {
  overflow: hidden;
  text-overflow: ellipsis;
  white-space: nowrap;
}
.tm-side-store {
  margin: 0;
  padding: 12px 12px 4px;
  color: var(--tm-muted);
  font: 0.9em var(--tm-code);
}
.tm-side-rows {
  margin: 0;
  padding: 0;
  list-style: none;
}
.tm-side-row {
  padding: 8px 12px;
  border-top: 1px solid var(--tm-line);
  cursor: pointer;
}
.tm-side-row:hover,
.tm-side-again:hover {
  background: var(--tm-tint);
}
.tm-side-title {
  display: flex;
  align-items: baseline;
  gap: 6px;
}
.tm-side-name {
  padding: 0;
  border: 0;
  background: none;
  color: inherit;
  font: inherit;
  font-weight: 600;
  cursor: inherit;
}
.tm-side-run {
  flex: 1 0 auto;
}
.tm-side-run,
.tm-side-remark,
.tm-side-note {
  color: var(--tm-muted);
  font-size: 0.92em;
}
.tm-side-note {
  margin: 12px;
}
.tm-sidebar .tm-progress {
  margin: 6px 0 0;
  padding: 0;
  font-size: 0.92em;
}
.tm-sidebar .tm-count {
  display: none;
}
`,""]),r.d(e,{},{A:o})},314(t){t.exports=function(t){var e=[];return e.toString=function(){return this.map(function(e){var r="",a=void 0!==e[5];return e[4]&&(r+="@supports (".concat(e[4],") {")),e[2]&&(r+="@media ".concat(e[2]," {")),a&&(r+="@layer".concat(e[5].length>0?" ".concat(e[5]):""," {")),r+=t(e),a&&(r+="}"),e[2]&&(r+="}"),e[4]&&(r+="}"),r}).join("")},e.i=function(t,r,a,i,n){"string"==typeof t&&(t=[[null,t,void 0]]);var o={};if(a)for(var m=0;m<this.length;m++){var s=this[m][0];null!=s&&(o[s]=!0)}for(var p=0;p<t.length;p++){var l=[].concat(t[p]);a&&o[l[0]]||(void 0!==n&&(void 0===l[5]||(l[1]="@layer".concat(l[5].length>0?" ".concat(l[5]):""," {").concat(l[1],"}")),l[5]=n),r&&(l[2]&&(l[1]="@media ".concat(l[2]," {").concat(l[1],"}")),l[2]=r),i&&(l[4]?(l[1]="@supports (".concat(l[4],") {").concat(l[1],"}"),l[4]=i):l[4]="".concat(i)),e.push(l))}},e}},601(t){t.exports=function(t){return t[1]}},701(t,e,r){r.r(e);var a=r(72),i=r.n(a),n=r(825),o=r.n(n),m=r(659),s=r.n(m),p=r(56),l=r.n(p),d=r(540),c=r.n(d),u=r(113),g=r.n(u),x=r(386),f={};f.styleTagTransform=g(),f.setAttributes=l(),f.insert=s().bind(null,"head"),f.domAPI=o(),f.insertStyleElement=c(),i()(x.A,f);let v=x.A&&x.A.locals?x.A.locals:void 0;r.d(e,{},{default:v})},72(t){var e=[];function r(t){for(var r=-1,a=0;a<e.length;a++)if(e[a].identifier===t){r=a;break}return r}function a(t,a){for(var i={},n=[],o=0;o<t.length;o++){var m=t[o],s=a.base?m[0]+a.base:m[0],p=i[s]||0,l="".concat(s," ").concat(p);i[s]=p+1;var d=r(l),c={css:m[1],media:m[2],sourceMap:m[3],supports:m[4],layer:m[5]};if(-1!==d)e[d].references++,e[d].updater(c);else{var u=function(t,e){var r=e.domAPI(e);return r.update(t),function(e){e?(e.css!==t.css||e.media!==t.media||e.sourceMap!==t.sourceMap||e.supports!==t.supports||e.layer!==t.layer)&&r.update(t=e):r.remove()}}(c,a);a.byIndex=o,e.splice(o,0,{identifier:l,updater:u,references:1})}n.push(l)}return n}t.exports=function(t,i){var n=a(t=t||[],i=i||{});return function(t){t=t||[];for(var o=0;o<n.length;o++){var m=r(n[o]);e[m].references--}for(var s=a(t,i),p=0;p<n.length;p++){var l=r(n[p]);0===e[l].references&&(e[l].updater(),e.splice(l,1))}n=s}}},659(t){var e={};t.exports=function(t,r){var a=function(t){if(void 0===e[t]){var r=document.querySelector(t);if(window.HTMLIFrameElement&&r instanceof window.HTMLIFrameElement)try{r=r.contentDocument.head}catch(t){r=null}e[t]=r}return e[t]}(t);if(!a)throw Error("Couldn't find a style target. This probably means that the value for the 'insert' parameter is invalid.");a.appendChild(r)}},540(t){t.exports=function(t){var e=document.createElement("style");return t.setAttributes(e,t.attributes),t.insert(e,t.options),e}},56(t,e,r){t.exports=function(t){var e=r.nc;e&&t.setAttribute("nonce",e)}},825(t){t.exports=function(t){if("u"<typeof document)return{update:function(){},remove:function(){}};var e=t.insertStyleElement(t);return{update:function(r){var a,i,n;a="",r.supports&&(a+="@supports (".concat(r.supports,") {")),r.media&&(a+="@media ".concat(r.media," {")),(i=void 0!==r.layer)&&(a+="@layer".concat(r.layer.length>0?" ".concat(r.layer):""," {")),a+=r.css,i&&(a+="}"),r.media&&(a+="}"),r.supports&&(a+="}"),(n=r.sourceMap)&&"u">typeof btoa&&(a+="\n/*# sourceMappingURL=data:application/json;base64,".concat(btoa(unescape(encodeURIComponent(JSON.stringify(n))))," */")),t.styleTagTransform(a,e,t.options)},remove:function(){var t;null===(t=e).parentNode||t.parentNode.removeChild(t)}}}},113(t){t.exports=function(t,e){if(e.styleSheet)e.styleSheet.cssText=t;else{for(;e.firstChild;)e.removeChild(e.firstChild);e.appendChild(document.createTextNode(t))}}}}]);