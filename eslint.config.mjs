import js from '@eslint/js';
import globals from 'globals';

const markup = ['innerHTML', 'outerHTML', 'insertAdjacentHTML'];

export default [
  { ignores: ['target', 'crates/http/src/web/vendor'] },
  js.configs.recommended,
  {
    files: ['crates/http/src/web/**/*.js', 'tests/**/*.js', 'benches/**/*.js'],
    languageOptions: { globals: { ...globals.browser, uPlot: 'readonly', d3: 'readonly' } },
    rules: {
      eqeqeq: ['error', 'smart'],
      'prefer-const': 'error',
      'no-restricted-properties': ['error', ...markup.map((property) => ({ property, message: 'Text stays text.' }))],
    },
  },
];
