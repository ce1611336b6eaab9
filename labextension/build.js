// Bundles the panel into the Python package, beside a hash of everything that went into it.
// tests/ui/test_bundle.py computes the same hash, to catch a stale bundle without node.

import { createHash } from "node:crypto";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { build } from "esbuild";

const root = import.meta.dirname;
const outdir = join(root, "..", "tune_magic", "ui", "bundle");

function hashSources() {
  const sources = readdirSync(join(root, "src"), { recursive: true })
    .filter((name) => /\.(ts|css)$/.test(name))
    .map((name) => `src/${name}`);
  const hash = createHash("sha256");
  for (const name of [...sources, "build.js", "package-lock.json", "tsconfig.json"].sort()) {
    // Git may check text out with either line ending.
    const text = readFileSync(join(root, name), "utf8").replaceAll("\r\n", "\n");
    hash.update(`${name}\0${text}\0`);
  }
  return hash.digest("hex");
}

const banner = "/* Built from labextension/ by `npm run build`. Do not edit. */";
await build({
  absWorkingDir: root,
  entryPoints: [
    { in: "src/widget.ts", out: "panel" },
    { in: "src/style/index.css", out: "panel" },
  ],
  outdir,
  bundle: true,
  // Every panel sends its own copy to the browser.
  minify: true,
  format: "esm",
  target: "es2022",
  banner: { js: banner, css: banner },
  logLevel: "info",
});
writeFileSync(join(outdir, "sources.sha256"), `${hashSources()}\n`);
