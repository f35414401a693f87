# The HTML report works offline, so it carries its own styles and scripts.
embed_files(tonga_core report_page ${CMAKE_CURRENT_LIST_DIR}
  page.html page.css data.js plot.js timeline.js charts.js table.js lists.js)
